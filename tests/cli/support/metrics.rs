//! The metrics and health checks of a running process.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use mirrornet_harness::{Command, Process, TIMEOUT, until};

/// Asks for metrics on any free port.
pub(crate) const METRICS: &str = "--metrics 0";

/// What a process serves over HTTP.
pub(crate) struct MetricsEndpoint(pub(crate) SocketAddr);

impl MetricsEndpoint {
    /// Starts a command with metrics, and waits until they are served.
    pub(crate) fn start(command: Command) -> (Process, Self) {
        let mut process = command.args(METRICS).start();
        let endpoint = Self::of(&mut process);
        (process, endpoint)
    }

    pub(crate) fn of(process: &mut Process) -> Self {
        let url = process.logged_after("http://");
        Self(url.split_once("/metrics").unwrap().0.parse().unwrap())
    }

    /// The status and the body.
    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub(crate) fn page(&self) -> String {
        self.get("/metrics").1
    }

    /// The sum of the series that `selector` picks: a name, then any labels, as in `name key=value`.
    pub(crate) fn value(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split(' ');
        let start = format!("{}{{", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| label.replace('=', "=\"") + "\"").collect();
        let page = self.page();
        let lines = page.lines().filter(|line| line.starts_with(&start));
        let lines = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a, b| a + b)
    }

    /// Waits for a value other than 0. A metric counts as tested only if a test calls this or
    /// [`passes`](Self::passes) with its name.
    #[track_caller]
    pub(crate) fn reaches(&self, selector: &str, value: impl Into<f64>) -> &Self {
        let value = value.into();
        assert_ne!(value, 0.0);
        self.wait_for(selector, |now| now == Some(value))
    }

    #[track_caller]
    pub(crate) fn passes(&self, selector: &str, value: u32) -> &Self {
        self.wait_for(selector, |now| now > Some(value.into()))
    }

    #[track_caller]
    pub(crate) fn is_zero(&self, selector: &str) -> &Self {
        self.wait_for(selector, |now| now == Some(0.0))
    }

    /// Waits until `/readyz` says these words, with a 503 unless they are `ok`.
    #[track_caller]
    pub(crate) fn readiness(&self, words: &str) -> &Self {
        let status = if words == "ok" { 200 } else { 503 };
        until(&format!("/readyz to say {words:?}"), || {
            let answer = self.get("/readyz");
            answer.0 == status && answer.1.contains(words)
        });
        assert_eq!(self.get("/healthz"), (200, "ok\n".into()));
        self
    }

    #[track_caller]
    fn wait_for(&self, selector: &str, is_right: impl Fn(Option<f64>) -> bool) -> &Self {
        let deadline = Instant::now() + TIMEOUT;
        while !is_right(self.value(selector)) {
            assert!(Instant::now() < deadline, "{selector} stays at {:?}", self.value(selector));
            std::thread::sleep(Duration::from_millis(20));
        }
        self
    }
}
