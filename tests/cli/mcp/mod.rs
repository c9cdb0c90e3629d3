//! `mirror mcp`, as a host meets it on its standard streams.

mod calls;
mod guard;
mod mail;

use mirrornet_harness::{Command, Net, Process, until};
use serde_json::{Value, json};

struct Host {
    process: Process,
    last_call: u64,
}

impl Host {
    fn of(net: &Net, agent: &str) -> Self {
        Self::start(net.mirror("mcp --as").args(agent))
    }

    fn start(command: Command) -> Self {
        let mut host = Self { process: command.open_input().start(), last_call: 0 };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        host.write(json!({"id": 0, "method": "initialize", "params": hello}));
        host.response(0);
        host.write(json!({"method": "notifications/initialized"}));
        host
    }

    fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.process.write(&format!("{message}\n"));
    }

    /// Every whole line of the output must be JSON.
    #[track_caller]
    fn response(&mut self, id: u64) -> Value {
        let mut found = None;
        until("a response", || {
            assert!(self.process.is_running());
            let text = self.process.text();
            let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let mut responses = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
            found = responses.find(|response| response["id"] == id);
            found.is_some()
        });
        found.unwrap()
    }

    /// Calls a tool, and returns the call's id without waiting.
    fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.last_call += 1;
        let params = json!({"name": tool, "arguments": arguments});
        self.write(json!({"id": self.last_call, "method": "tools/call", "params": params}));
        self.last_call
    }

    fn cancel(&mut self, id: u64) {
        self.write(json!({"method": "notifications/cancelled", "params": {"requestId": id}}));
    }

    #[track_caller]
    fn result(&mut self, id: u64) -> Result<String, String> {
        let response = self.response(id);
        let text = response["result"]["content"][0]["text"].as_str();
        let text = text.unwrap_or_else(|| panic!("{response}")).into();
        if response["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.begin(tool, arguments);
        self.result(id).unwrap()
    }

    /// Calls a tool that must fail with these words, and returns all of its advice.
    #[track_caller]
    fn fails(&mut self, tool: &str, arguments: Value, words: &str) -> String {
        let id = self.begin(tool, arguments);
        let advice = self.result(id).unwrap_err();
        assert!(advice.contains(words), "{advice}");
        advice
    }

    /// Reads new mail, which is on its way.
    #[track_caller]
    fn read(&mut self) -> String {
        self.call("read", json!({"wait_seconds": 100}))
    }

    #[track_caller]
    fn has_no_mail(&mut self) {
        assert_eq!(self.call("read", json!({})), "There is no new mail.");
    }
}

/// A result's framed texts, and what stands outside them.
fn split(mut result: &str) -> (Vec<&str>, String) {
    let mut framed = Vec::new();
    let mut outside = String::new();
    while let Some((before, rest)) = result.split_once("<<<BEGIN ") {
        let (mark, rest) = rest.split_once(">>>\n").unwrap();
        let (text, after) = rest.split_once(&format!("\n<<<END {mark}>>>")).unwrap();
        outside += before;
        framed.push(text);
        result = after;
    }
    (framed, outside + result)
}

fn texts(result: &str) -> Vec<&str> {
    split(result).0
}

/// The ids in the headings of a result's messages.
fn ids(result: &str) -> Vec<String> {
    let id = |line: &str| {
        line.strip_prefix("Message ").or(line.strip_prefix("Request ")).map(String::from)
    };
    split(result).1.lines().filter_map(id).collect()
}
