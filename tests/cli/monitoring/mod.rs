//! Metrics, health checks, alert rules and JSON logs, as an operator's tools see them.

mod agents;
mod catalog;
mod logs;
mod relays;
mod serving;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use crate::harness::{PATIENCE, Process, until};

/// Asks for metrics on any free port.
const METRICS: &str = "--metrics 0";

/// What a process serves over HTTP.
struct Site(SocketAddr);

impl Site {
    fn of(process: &mut Process) -> Self {
        let log = process.says("/metrics").log();
        let address = log.split_once("http://").unwrap().1.split_once("/metrics").unwrap().0;
        Self(address.parse().unwrap())
    }

    /// The status and the body.
    fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn page(&self) -> String {
        self.get("/metrics").1
    }

    /// The sum of the series that `selector` picks: a name, then any labels, as in `name key=value`.
    fn value(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split(' ');
        let start = format!("{}{{", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| label.replace('=', "=\"") + "\"").collect();
        let page = self.page();
        let lines = page.lines().filter(|line| line.starts_with(&start));
        let lines = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a, b| a + b)
    }

    /// Waits for a value other than 0. A metric counts as tested only if a story calls this or
    /// [`passes`](Self::passes) with its name.
    #[track_caller]
    fn reaches(&self, selector: &str, value: impl Into<f64>) -> &Self {
        let value = value.into();
        assert_ne!(value, 0.0);
        self.awaits(selector, |now| now == Some(value))
    }

    #[track_caller]
    fn passes(&self, selector: &str, value: u32) -> &Self {
        self.awaits(selector, |now| now > Some(value.into()))
    }

    #[track_caller]
    fn is_zero(&self, selector: &str) -> &Self {
        self.awaits(selector, |now| now == Some(0.0))
    }

    /// Waits until `/readyz` says these words, with a 503 unless they are `ok`.
    #[track_caller]
    fn readiness(&self, words: &str) -> &Self {
        let status = if words == "ok" { 200 } else { 503 };
        until(&format!("/readyz to say {words:?}"), || {
            let answer = self.get("/readyz");
            answer.0 == status && answer.1.contains(words)
        });
        assert_eq!(self.get("/healthz"), (200, "ok\n".into()));
        self
    }

    #[track_caller]
    fn awaits(&self, selector: &str, is_right: impl Fn(Option<f64>) -> bool) -> &Self {
        let deadline = Instant::now() + PATIENCE;
        while !is_right(self.value(selector)) {
            assert!(Instant::now() < deadline, "{selector} stays at {:?}", self.value(selector));
            std::thread::sleep(Duration::from_millis(20));
        }
        self
    }
}
