//! What one node costs: memory, the binary, and trust material.

use std::{fs, path::PathBuf, time::Duration};

use crate::{
    common::{Host, PROGRAM, Site, until},
    load::{controller, median, memory_kib},
};

/// Two heartbeats.
const IDLE: Duration = Duration::from_secs(11);
/// For each build. Where the kernel places the code changes what is resident.
const AGENTS: usize = 15;

fn trust_bytes(host: &Host) -> usize {
    host.read_cert_file("bundle.pem").len() + host.read_cert_file("crl.pem").len()
}

pub fn measure([no_workload, agent_only]: &[PathBuf; 2]) {
    let site = Site::new();
    let east = controller(&site, "region", "east").started();
    let builds = [
        ("the full build", PROGRAM.get().unwrap()),
        ("the same without `workload`", no_workload),
        ("the agent-only build", agent_only),
    ];
    let copies = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let agents = [0, 1, 2].map(|at| {
        // Less is mapped of a file that has left the page cache, so all three start alike.
        let copy = copies.path().join(format!("meshjoin{at}"));
        fs::copy(builds[at].1, &copy).unwrap();
        std::array::from_fn::<_, AGENTS, _>(|nth| {
            let mut agent = site.agent(&east, &format!("idle{at}-{nth}")).without("--parent");
            agent.program = copy.clone();
            agent.joined()
        })
    });
    std::thread::sleep(IDLE);
    for ((name, program), agents) in builds.into_iter().zip(agents) {
        let [resident, own] = ["VmRSS", "RssAnon"]
            .map(|field| median(agents.iter().map(|it| memory_kib(it.pid(), field))) / 1024.0);
        let size = fs::metadata(program).unwrap().len() as f64 / 1024.0 / 1024.0;
        println!(
            "{name}: a binary of {size:.2} MiB, and an idle agent of {resident:.2} MiB resident, {own:.2} of it no file's"
        );
    }

    for trust in ["regional-ca", "direct"] {
        let site = Site::with(&["--trust", trust]);
        let hq = site.global("hq");
        let regions: Vec<_> = (0..10).map(|at| site.region_under(&hq, &format!("r{at}"))).collect();
        let agent = site.agent(&regions[0], "web0").joined();
        until("trust has spread", || {
            trust == "direct" || agent.certificates("bundle.pem").len() == 11
        });
        let before = (trust_bytes(&agent), trust_bytes(&regions[0]));
        (1..=20).for_each(|at| drop(site.agent(&regions[0], &format!("web{at}")).join().ok()));
        let per_member = (trust_bytes(&regions[0]) - before.1) / 20;
        println!(
            "{trust}, 11 regions: bundle and CRLs are {} bytes on an agent, and grow by {per_member} a member on a controller",
            before.0
        );
    }
}
