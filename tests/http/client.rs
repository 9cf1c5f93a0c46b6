//! An HTTP client that sends exactly what a test says.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Stdio},
};

use serde_json::{Value, json};

use crate::common::{Host, PATIENCE, eventually};

pub const OPEN: [&str; 3] = ["/healthz", "/metrics", "/peers"];

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub head: String,
    pub body: String,
}

/// The `http` address of a running node, and the key of its page.
#[derive(Clone, Copy)]
pub struct Web(pub SocketAddr, pub u128);

impl Web {
    pub fn of(host: &Host) -> Self {
        Self::at(host.ask(json!("PageLink")).unwrap().as_str().unwrap())
    }

    /// From what `meshjoin page` prints.
    pub fn at(link: &str) -> Self {
        let ["http:", "", address, key, ""] = link.split('/').collect::<Vec<_>>()[..] else {
            panic!("{link}")
        };
        Self(address.parse().unwrap(), u128::from_str_radix(key, 16).unwrap())
    }

    /// With the key, unless it is one of the open paths.
    pub fn path(self, path: &str) -> String {
        if OPEN.contains(&path) { path.into() } else { format!("/{:032x}{path}", self.1) }
    }

    pub fn connect(self) -> TcpStream {
        let stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// `head` is a request without its last two line ends.
    #[track_caller]
    pub fn send(self, head: &str) -> Answer {
        let mut stream = self.connect();
        stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
        let text = read_until_closed(stream);
        let (head, body) = text.split_once("\r\n\r\n").expect("no answer");
        Answer { code: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    #[track_caller]
    pub fn get(self, path: &str) -> Answer {
        self.send(&format!("GET {} HTTP/1.1\r\nHost: {}", self.path(path), self.0))
    }

    #[track_caller]
    pub fn text(self, path: &str) -> String {
        let answer = self.get(path);
        assert_eq!(answer.code, 200, "{answer:#?}");
        answer.body
    }

    #[track_caller]
    pub fn json(self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap()
    }

    #[track_caller]
    pub fn wait_for(self, what: &str, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.json(path)).filter(&holds))
    }
}

/// A reset counts as a close: the server does not read what it has refused.
#[track_caller]
pub fn read_until_closed(mut stream: TcpStream) -> String {
    let mut text = String::new();
    if let Err(error) = stream.read_to_string(&mut text) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "it stays open");
    }
    text
}

/// A running `meshjoin page`.
pub struct Serving {
    pub process: Child,
    pub web: Web,
}

impl Serving {
    pub fn start(operator: &Host) -> Self {
        let mut process = operator
            .command(&["page"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let link = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, web: Web::at(&link) }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
