//! An HTTP client that sends exactly what a test says.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

use crate::common::{Host, PATIENCE, eventually};

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub head: String,
    pub body: String,
}

/// The `http` address of a running node.
#[derive(Clone, Copy)]
pub struct Web(pub SocketAddr);

impl Web {
    pub fn of(host: &Host) -> Self {
        Self(host.status()["http"].as_str().unwrap().parse().unwrap())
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
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {}", self.0))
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
