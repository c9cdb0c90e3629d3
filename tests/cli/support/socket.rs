//! A TCP connection on which a test writes, and asserts on what it reads.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    thread,
    time::Duration,
};

use mirrornet_harness::TIMEOUT;
use socket2::SockRef;

pub(crate) struct Socket(pub(crate) TcpStream);

impl Socket {
    pub(crate) fn new(tcp: TcpStream) -> Self {
        tcp.set_nonblocking(false).unwrap();
        tcp.set_nodelay(true).unwrap();
        tcp.set_read_timeout(Some(TIMEOUT)).unwrap();
        tcp.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self(tcp)
    }

    #[track_caller]
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Reads exactly these bytes.
    #[track_caller]
    pub(crate) fn reads(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut read = vec![0; bytes.as_ref().len()];
        self.0.read_exact(&mut read).unwrap();
        assert!(read == bytes.as_ref(), "read {:.500}", String::from_utf8_lossy(&read));
        self
    }

    /// Writes bytes, however many, while `other` reads just those.
    #[track_caller]
    pub(crate) fn sends_to(&mut self, other: &mut Self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        thread::scope(|scope| {
            scope.spawn(|| self.send(bytes));
            other.reads(bytes);
        });
    }

    /// Reads the head of an HTTP message.
    #[track_caller]
    pub(crate) fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            self.0.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        String::from_utf8(head).unwrap()
    }

    /// Writes an HTTP/1.1 response, which `client` reads with only the proxy's `Via` added.
    #[track_caller]
    pub(crate) fn answers(&mut self, client: &mut Self, response: &str) {
        self.send(response);
        client.reads(response.replacen("\r\n\r\n", "\r\nVia: 1.1 mirror\r\n\r\n", 1));
    }

    pub(crate) fn finish(&mut self) -> &mut Self {
        self.0.shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Closes with a reset.
    pub(crate) fn abort(self) {
        SockRef::from(&self.0).set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Reads to a clean end.
    #[track_caller]
    pub(crate) fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }

    #[track_caller]
    pub(crate) fn ends(&mut self) {
        assert_eq!(self.rest(), "");
    }

    /// Reads to a reset, and returns what came before it.
    #[track_caller]
    pub(crate) fn is_reset(&mut self) -> Vec<u8> {
        let mut before = Vec::new();
        let end = self.0.read_to_end(&mut before).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset));
        before
    }
}
