//! `tunnel stdio`, which carries one connection on its standard streams.

use std::{io::Read, thread, time::Duration};

use mirrornet_harness::{Net, random_bytes, until};

use crate::support::tunnel::{LONG_TIMEOUT, Upstream, serve_script, stdio};

#[test]
fn the_output_ends_with_the_upstreams_and_the_input_goes_on() {
    let net = Net::new(3).started();
    let upstream = Upstream::new();
    let _server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let mut client = stdio(&net, "web").open_input().piped().start();
    let mut served = upstream.accept();
    served.send("all of it").finish();
    let mut output = String::new();
    client.pipe().read_to_string(&mut output).unwrap();
    assert_eq!(output, "all of it");
    client.write("and more");
    assert_eq!(client.exits(0).log(), "");
    assert_eq!(served.rest(), "and more");
}

#[test]
fn a_slow_upstream_gets_every_byte_of_a_caller_that_has_left() {
    let net = Net::new(3).started();
    let upstream = Upstream::new();
    let _server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let bytes = random_bytes(12_000_000);
    let mut client = stdio(&net, "web").input(&bytes).start();
    let mut served = upstream.accept();
    served.finish();
    // Reading slowly keeps the server's backlog full, up to the moment when the caller leaves.
    let mut got = Vec::new();
    while client.is_running() {
        (&served.0).take(64 << 10).read_to_end(&mut got).unwrap();
        thread::sleep(Duration::from_millis(15));
    }
    client.exits(0);
    served.0.read_to_end(&mut got).unwrap();
    assert!(got == bytes);
}

#[test]
fn it_ends_when_its_reader_leaves() {
    let net = Net::new(3).started();
    let _server = serve_script(&net, LONG_TIMEOUT, "echo x; sleep 600");
    let mut client = stdio(&net, "sh").open_input().piped().start();
    client.pipe().read_exact(&mut [0; 2]).unwrap();
    until("its exit", || !client.is_running());
    client.exits(0);
}

#[test]
fn each_way_of_failing_has_its_exit_code_and_leaves_the_output_empty() {
    let net = Net::new(3).started();
    let impatient = || net.mirror("tunnel stdio --as alice --to bob/sh --timeout 3s");
    assert_eq!(impatient().exits(3).says("`mirror tunnel serve` is not running there").text(), "");

    let server = serve_script(&net, LONG_TIMEOUT, "echo ready; cat");
    let carol = net.mirror("tunnel stdio --as carol --to bob/sh").args(LONG_TIMEOUT);
    assert_eq!(carol.exits(5).says("carol is not in its --allow list").text(), "");

    let client = net.mirror("tunnel stdio --as alice --to bob/sh --timeout 8s");
    let mut client = client.open_input().start();
    client.prints("ready");
    drop(server);
    client.says("lost the session with bob/sh");
    assert_eq!(client.exits(3).text(), "ready\n");
}
