//! `meshjoin page`

use std::net::{Ipv4Addr, SocketAddr};

use meshjoin_proto::control::commands::{Command, PageQuery};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Environment, Outcome, output, process};
use crate::{
    admin::{Client, Failure, Request},
    http::{self, PageKey},
};

#[derive(clap::Args)]
pub struct Args {
    /// Serve it on this port of 127.0.0.1; by default a free one
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(environment: &Environment, args: &Args) -> Outcome {
    let print = |link: &str| environment.report(&json!({ "url": link }), |_| link.into());
    let may_be_served = args.port.is_none() && environment.remembered().operator().is_none();
    environment.with_lasting_node(async |client| {
        if may_be_served
            && let Some(link) = client.ask::<Option<String>>(&Request::PageLink).await?
        {
            return print(&link);
        }
        // So that a node which may not see it hears that here, and not in a browser.
        fetch(client.clone(), PageQuery::default()).await?;
        let unable = |error| {
            Failure::new(1, format!("cannot listen on 127.0.0.1: {error}; choose another --port"))
        };
        let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, args.port.unwrap_or(0)));
        let listener = TcpListener::bind(wanted).await.map_err(unable)?;
        let (key, stopped) = (PageKey::default(), process::stop_signal()?);
        print(&key.link(listener.local_addr().map_err(unable)?).unwrap_or_default())?;
        output::note("Serving the page until this command is stopped.");
        let source: http::Fetch = Box::new(move |query| {
            let data = fetch(client.clone(), query);
            Box::pin(async { data.await.map_err(|it| it.message) })
        });
        tokio::select! {
            () = http::serve_page(listener, key, source) => Ok(()),
            () = stopped => Ok(()),
        }
    })
}

async fn fetch(client: Client, query: PageQuery) -> Result<Value, Failure> {
    client.ask(&Request::Command { command: Command::Page(query), region: None }).await
}
