//! The greeting that each side starts a connection with, and the goodbye that it may end with.
//!
//! A greeting is a hello and an introduction. The agent greets first, and the relay answers once
//! it has admitted the agent.

use std::time::Duration;

use mirrornet_common::{
    Frame, Network, SoftwareClaim,
    frame::{
        Encoded, Hello, Reason,
        revision::{INTRODUCES, RevisionFrame},
    },
};
use tokio::{sync::Notify, time::timeout};

use crate::{
    channel::{Channel, Disconnect, Flow, FrameHandler},
    clock::now,
    connection::Connection,
    revisions::RevisionExchange,
};

/// A hello that announces no capability.
pub(crate) fn hello(network: &Network) -> Hello {
    Hello {
        network: network.id,
        clock: now().wall,
        capabilities: 0,
        max_message: network.limits.max_message,
        mailbox_rounds: network.limits.mailbox_rounds,
        mailbox_bytes: network.limits.mailbox_bytes,
        software: concat!("mirror ", env!("CARGO_PKG_VERSION")).into(),
    }
}

/// Sends a hello, with an introduction after it.
pub(crate) async fn send_greeting(
    channel: &mut Channel<Connection>,
    network: &Network,
    exchange: &mut dyn RevisionExchange,
    claim: SoftwareClaim,
    capabilities: u64,
) -> Result<(), Disconnect> {
    let capabilities = capabilities | INTRODUCES;
    channel.send(Frame::Hello(Hello { capabilities, ..hello(network) })).await?;
    channel.send(Frame::Revision(exchange.introduce(claim))).await
}

pub(crate) async fn read_hello(channel: &mut Channel<Connection>) -> Result<Hello, Disconnect> {
    expect_hello(channel.read_greeting().await?)
}

/// Reads an agent's hello, and its introduction if the hello announces one.
pub(crate) async fn read_agent_greeting(
    channel: &mut Channel<Connection>,
    exchange: &mut dyn RevisionExchange,
) -> Result<(Hello, SoftwareClaim), Disconnect> {
    let theirs = read_hello(channel).await?;
    if !theirs.introduces() {
        return Ok((theirs, SoftwareClaim::default()));
    }
    let Frame::Revision(RevisionFrame::Introduction(introduction)) =
        channel.read_greeting().await?
    else {
        return Err(Disconnect::protocol("it was sent no valid introduction"));
    };
    let claim = introduction.claim.clone();
    exchange.handle_frame(RevisionFrame::Introduction(introduction));
    Ok((theirs, claim))
}

/// Reads a relay's hello. A relay that needs this agent's revision to admit it introduces itself
/// first, and is sent that revision.
pub(crate) async fn read_relay_hello(
    channel: &mut Channel<Connection>,
    exchange: &mut dyn RevisionExchange,
) -> Result<Hello, Disconnect> {
    match channel.read_greeting().await? {
        Frame::Revision(introduction @ RevisionFrame::Introduction(_)) => {
            exchange.handle_frame(introduction);
            while let Some(frame) = exchange.poll_frame() {
                channel.send(Frame::Revision(frame)).await?;
            }
            read_hello(channel).await
        }
        first => expect_hello(first),
    }
}

fn expect_hello(frame: Frame) -> Result<Hello, Disconnect> {
    match frame {
        Frame::Hello(hello) => Ok(hello),
        Frame::Goodbye(reason) => Err(Disconnect::ByPeer(reason)),
        _ => Err(Disconnect::protocol("it was sent another frame before the hello")),
    }
}

/// Reads revision frames, and does nothing else, until this node is no longer behind the peer
/// that sent `theirs`.
pub(crate) async fn catch_up(
    channel: &mut Channel<Connection>,
    exchange: &mut dyn RevisionExchange,
    theirs: &Hello,
    wake: &Notify,
) -> Result<(), Disconnect> {
    if !theirs.introduces() {
        return Ok(());
    }
    channel.pump(&mut RevisionCatchUp(exchange), wake).await
}

struct RevisionCatchUp<'a>(&'a mut dyn RevisionExchange);

impl FrameHandler for RevisionCatchUp<'_> {
    fn flow(&mut self) -> Flow {
        if self.0.is_paused() || self.is_done() { Flow::Paused } else { Flow::Open }
    }

    fn handle_frame(&mut self, frame: Frame) {
        if let Frame::Revision(frame) = frame {
            self.0.handle_frame(frame);
        }
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        None
    }

    fn is_done(&self) -> bool {
        !self.0.is_behind()
    }
}

/// Closing would discard the goodbye, so the peer gets `limit` to read it and close first.
pub(crate) async fn say_goodbye(
    channel: &mut Channel<Connection>,
    reason: Reason,
    limit: Duration,
) {
    let said = async {
        if channel.send(Frame::Goodbye(reason)).await.is_ok() {
            channel.stream.closed().await;
        }
    };
    timeout(limit, said).await.ok();
}
