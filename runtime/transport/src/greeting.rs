//! The hello that each side starts with, and the goodbye that it may end with.

use std::time::Duration;

use mirrornet_common::{
    Frame, Network, SoftwareClaim,
    frame::{
        Hello, Reason,
        note::{INTRODUCES, Note},
    },
};
use tokio::time::timeout;

use crate::{
    channel::{Channel, End},
    exchange::Exchange,
    now,
    wire::Wire,
};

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

pub(crate) async fn read_hello(channel: &mut Channel<Wire>) -> Result<Hello, End> {
    expect_hello(channel.greeting().await?)
}

/// Sends a hello, with an introduction after it.
pub(crate) async fn introduce(
    channel: &mut Channel<Wire>,
    network: &Network,
    exchange: &mut Exchange,
    claim: SoftwareClaim,
    capabilities: u64,
) -> Result<(), End> {
    let capabilities = capabilities | INTRODUCES;
    channel.send(Frame::Hello(Hello { capabilities, ..hello(network) })).await?;
    channel.send(exchange.introduce(claim)).await
}

/// Reads an agent's hello, and the introduction that it may announce.
pub(crate) async fn hear_agent(
    channel: &mut Channel<Wire>,
    exchange: &mut Exchange,
) -> Result<(Hello, SoftwareClaim), End> {
    let theirs = read_hello(channel).await?;
    exchange.is_mutual = theirs.capabilities & INTRODUCES != 0;
    if !exchange.is_mutual {
        return Ok((theirs, SoftwareClaim::default()));
    }
    exchange.handle_frame(&channel.greeting().await?);
    let claim = exchange.claim().cloned();
    Ok((theirs, claim.ok_or_else(|| End::protocol("it was sent no valid introduction"))?))
}

/// Reads a relay's hello. A relay that needs this agent's revision to admit it introduces itself
/// first, and is sent that.
pub(crate) async fn hear_relay(
    channel: &mut Channel<Wire>,
    exchange: &mut Exchange,
) -> Result<Hello, End> {
    let mut first = channel.greeting().await?;
    if let Some(Note::Introduction(_)) = Note::of(&first) {
        exchange.is_mutual = true;
        exchange.handle_frame(&first);
        while let Some(frame) = exchange.poll_frame() {
            channel.send(frame).await?;
        }
        first = channel.greeting().await?;
    }
    let theirs = expect_hello(first)?;
    exchange.is_mutual = theirs.capabilities & INTRODUCES != 0;
    Ok(theirs)
}

fn expect_hello(frame: Frame) -> Result<Hello, End> {
    match frame {
        Frame::Hello(hello) => Ok(hello),
        Frame::Goodbye(reason) => Err(End::Dismissed(reason)),
        _ => Err(End::protocol("it was sent another frame before the hello")),
    }
}

/// Closing would discard the goodbye, so the peer gets `patience` to read it and close first.
pub(crate) async fn say_goodbye(channel: &mut Channel<Wire>, reason: Reason, patience: Duration) {
    let said = async {
        if channel.send(Frame::Goodbye(reason)).await.is_ok() {
            channel.stream.closed().await;
        }
    };
    timeout(patience, said).await.ok();
}
