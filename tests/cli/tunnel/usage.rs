//! Who may connect, and what a wrong command line is told.

use mirrornet_harness::{Net, until};

use crate::support::tunnel::{LONG_TIMEOUT, Tunnel, TunnelListener, Upstream};

#[test]
fn an_agent_that_is_not_allowed_is_told_so_and_reaches_nothing() {
    let net = Net::up();
    let mut tunnel = Tunnel::up(&net);
    let mut carol = TunnelListener::start(&net, &format!("--as carol --to bob/web {LONG_TIMEOUT}"));
    carol.connect().is_reset();
    carol.process.says("bob/web refused: carol is not in its --allow list");
    tunnel.server.says("refused a message from carol");
    let stray = net.mirror("send --as alice --to bob/web --wait delivered --volatile hello");
    stray.exits(5).says("not a tunnel's message");
    tunnel.upstream.assert_not_called();
    tunnel.call();
}

#[test]
fn mail_that_waits_at_a_servers_inbox_is_kept_as_a_dead_letter() {
    let net = Net::new(3).started();
    net.mirror("send --as alice --to bob/web precious").exits(0);
    let _server = Upstream::new().serve(&net, "web", LONG_TIMEOUT);
    until("the dead letter", || {
        net.mirror("dead list --as bob --json").exits(0).text().contains("not a tunnel's message")
    });
}

#[test]
fn a_bare_port_is_loopback_and_a_wider_address_is_warned_of() {
    // No relay runs, so the wider listener leads nowhere.
    let net = Net::new(3);
    let listen =
        |address| net.mirror("tunnel listen --as alice --to bob/web --listen").arg(address);
    assert!(!listen("0").start().says("listening on 127.0.0.1:").log().contains("not loopback"));
    listen("0.0.0.0:0").start().says("is not loopback: whoever can reach it");
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    let net = Net::new(3);
    let listen = "tunnel listen --as alice --listen 0";
    let serve = "tunnel serve --as bob --inbox w";
    for (command, words, complaint) in [
        (listen, "", "--to"),
        (listen, "--to bob", "needs the server's --inbox"),
        (listen, "--to eve/web", "no agent named eve"),
        (listen, "--to bob/web --proxy a.test=bob/web", "cannot be used with"),
        (listen, "--to bob/web --timeout 1s", "at least 3s"),
        (listen, "--proxy a.test", "HOST:PORT=AGENT/INBOX"),
        (listen, "--proxy http://a.test/=bob/web", "no scheme or path"),
        (listen, "--proxy a.test=bob/a --proxy a.test:80=bob/b", "a.test:80 two different"),
        (serve, "--upstream 1", "--allow"),
        (serve, "--upstream 1 --allow alice,eve", "no agent named eve"),
        (serve, "--upstream localhost --allow alice", "a host and a port"),
        (serve, "--upstream 0 --allow alice", "port 0"),
        (serve, "--allow alice", "--upstream"),
        (serve, "--allow alice --upstream 1 -- cat", "cannot be used with"),
        (serve, "--allow alice -- no-such-program", "cannot find an executable"),
        (serve, "--allow alice --max-connections 0 -- cat", "1..=1024"),
        ("tunnel stdio --as alice", "--to bob", "needs the server's --inbox"),
    ] {
        net.mirror(command).args(words).exits(2).says(complaint);
    }
}

#[test]
fn a_second_server_stands_by_and_takes_over() {
    let net = Net::new(3).started();
    let upstream = Upstream::new();
    let first = upstream.serve(&net, "web", "");
    net.mirror("send --as alice --to bob/web --wait delivered --volatile hello").exits(5);
    let mut second = upstream.serve(&net, "web", "");
    second.says("this one stands by");
    first.stop();
    second.says("this consumer has taken over");
    let stray = net.mirror("send --as alice --to bob/web --wait delivered --volatile hello");
    stray.exits(5).says("not a tunnel's message");
}

#[test]
fn a_port_that_is_taken_is_named() {
    let net = Net::new(3);
    let upstream = Upstream::new();
    let port = upstream.port();
    let listen = format!("tunnel listen --as alice --to bob/web --listen {port}");
    net.mirror(&listen).exits(1).says(&format!("cannot listen on 127.0.0.1:{port}"));
}
