//! What a client and a server see of each other.

use std::{fs, io::Write, path::Path, thread, time::Duration};

use mirrornet_harness::{Net, Proxy, random_bytes, until};

use crate::support::{
    socket::Socket,
    tunnel::{LONG_TIMEOUT, Tunnel, TunnelListener, past_two_liars, start_server},
};

#[test]
fn each_event_arrives_before_the_next_is_written() {
    past_two_liars(|net| {
        let tunnel = Tunnel::up(net);
        let (mut client, mut served) = tunnel.call();
        for event in 0..20 {
            served.sends_to(&mut client, format!("data: {event}\n\n"));
        }
    });
}

#[test]
fn no_byte_is_rewritten_and_the_liars_are_named() {
    let request = "POST /mcp HTTP/1.1\r\nHost: localhost:1\r\nOrigin: http://localhost:1\r\n\r\n";
    let redirect = "HTTP/1.1 307 Temporary Redirect\r\nLocation: http://localhost:1/mcp/\r\n\r\n";
    let file = random_bytes(6 << 20);
    past_two_liars(|net| {
        let mut tunnel = Tunnel::up(net);
        let (mut client, mut served) = tunnel.call();
        client.sends_to(&mut served, request);
        served.sends_to(&mut client, redirect);
        client.sends_to(&mut served, &file);
        served.sends_to(&mut client, &file);
        tunnel.server.says("r2 dissented").says("r4 dissented");
    });
}

#[test]
fn a_close_reaches_a_server_that_has_not_answered() {
    past_two_liars(|net| {
        let tunnel = Tunnel::up(net);
        let (client, mut served) = tunnel.call();
        drop(client);
        served.ends();
        let (client, mut served) = tunnel.call();
        client.abort();
        served.is_reset();
    });
}

#[test]
fn an_upstream_that_dies_in_a_call_resets_the_caller_after_what_it_wrote() {
    past_two_liars(|net| {
        let tunnel = Tunnel::up(net);
        let (mut client, mut served) = tunnel.call();
        served.send("half an ans");
        served.abort();
        assert_eq!(client.is_reset(), b"half an ans");
    });
}

#[test]
fn an_upstream_that_dies_under_an_upload_is_never_taken_to_have_finished() {
    let net = Net::up();
    let tunnel = Tunnel::up(&net);
    for _ in 0..5 {
        let (Socket(mut upload), mut served) = tunnel.call();
        let failure = thread::spawn(move || {
            (0..4096).find_map(|_| upload.write_all(&[0; 65_536]).err()).unwrap().kind()
        });
        served.reads([0; 300_000]);
        served.abort();
        // A reset that follows a clean end shows as a broken pipe.
        assert_eq!(failure.join().unwrap(), std::io::ErrorKind::ConnectionReset);
    }
}

#[test]
fn an_upstream_that_refuses_resets_the_caller_and_both_ends_say_so() {
    let net = Net::up();
    // The address of a relay that this network does not have.
    let closed = net.address(6);
    let mut server = start_server(&net, "web", closed, LONG_TIMEOUT);
    let mut listener =
        TunnelListener::start(&net, &format!("--as alice --to bob/web {LONG_TIMEOUT}"));
    listener.connect().is_reset();
    server.says(&format!("cannot connect to the upstream {closed}"));
    listener.process.says("bob/web cannot connect to its upstream");
}

#[test]
fn either_side_can_finish_and_still_listen() {
    past_two_liars(|net| {
        let tunnel = Tunnel::up(net);
        for client_first in [true, false] {
            let (client, served) = tunnel.call();
            let [mut first, mut second] =
                if client_first { [client, served] } else { [served, client] };
            first.send("that is all").finish();
            assert_eq!(second.rest(), "that is all");
            second.send("and so is this").finish();
            assert_eq!(first.rest(), "and so is this");
        }
    });
}

#[test]
fn a_reader_that_stops_holds_up_its_own_writer_and_nobody_else() {
    let net = Net::up();
    let block = random_bytes(1 << 20);
    let tunnel = Tunnel::up(&net);
    let (mut slow, mut writer) = tunnel.call();
    writer.0.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let blocks = (0..200).take_while(|_| writer.0.write_all(&block).is_ok()).count();
    assert!(blocks < 200, "nothing held the writer back");

    let (mut client, mut served) = tunnel.call();
    served.sends_to(&mut client, block.repeat(5));
    slow.reads(block.repeat(blocks));
}

#[test]
fn packets_are_cut_to_what_the_network_takes() {
    for table in ["[limits]\nmax_message = '4 KiB'", "[cloak]\npadding = '4 KiB'\ncover = '10ms'"] {
        let net = Net::under("sealed", 3).with(table).started();
        let tunnel = Tunnel::up(&net);
        let (mut client, mut served) = tunnel.call();
        client.sends_to(&mut served, random_bytes(100_000));
    }
}

#[test]
fn two_listeners_of_one_agent_keep_their_streams_apart_and_nothing_on_disk() {
    let net = Net::up();
    let tunnel = Tunnel::up(&net);
    let other = TunnelListener::start(&net, &format!("--as alice --to bob/web {LONG_TIMEOUT}"));
    let mut calls = Vec::new();
    for listener in [&tunnel.listener, &other].repeat(20) {
        calls.push((listener.connect(), tunnel.upstream.accept()));
    }
    for (n, (client, served)) in calls.iter_mut().enumerate() {
        client.send(format!("question {n}")).finish();
        served.send(format!("answer {n}")).finish();
    }
    for (n, (client, served)) in calls.iter_mut().enumerate() {
        assert_eq!(served.rest(), format!("question {n}"));
        assert_eq!(client.rest(), format!("answer {n}"));
    }
    let entries = |dir: &Path| fs::read_dir(dir).map_or(0, Iterator::count);
    assert_eq!(entries(&net.path("state/alice")), 0);
    assert_eq!(entries(&net.path("state/bob/inboxes")), 1);
    assert_eq!(entries(&net.path("state/bob/sent")), 0);
}

#[test]
fn a_connection_past_the_limit_is_reset_until_others_close() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let net = Net::new(3).started();
    let mut tunnel = Tunnel::up(&net);
    let mut calls = Vec::new();
    for _ in 0..mirrornet_tunnel::MAX_STREAMS / 64 {
        let clients: Vec<_> = (0..64).map(|_| tunnel.listener.connect()).collect();
        calls.extend(clients.into_iter().map(|client| (client, tunnel.upstream.accept())));
    }
    tunnel.listener.connect().is_reset();
    tunnel.listener.process.says("refusing connections: 1024 are open");
    let mut other = TunnelListener::start(&net, &format!("--as alice --to bob/web {LONG_TIMEOUT}"));
    other.connect().is_reset();
    other.process.says("this agent has as many open as it allows");
    tunnel.upstream.assert_not_called();

    let (clients, served): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    clients.into_iter().for_each(Socket::abort);
    served.into_iter().for_each(|mut served| drop(served.is_reset()));
    tunnel.call();
}

#[test]
fn a_stream_begun_over_tcp_loses_nothing_when_the_links_return_to_quic() {
    let mut net = Net::new(3);
    let piece = random_bytes(1 << 20);
    let paths = net.start_with_udp_blocked();
    let tunnel = Tunnel::up(&net);
    let (mut client, mut served) = tunnel.call();
    client.sends_to(&mut served, &piece);
    paths.iter().for_each(Proxy::unblock_udp);
    until("every link to move", || {
        client.sends_to(&mut served, &piece[..20_000]);
        served.sends_to(&mut client, &piece[..100]);
        let ends = [&tunnel.server, &tunnel.listener.process];
        ends.iter().all(|end| end.log().matches("over QUIC again").count() == 3)
    });
    served.sends_to(&mut client, &piece);
}
