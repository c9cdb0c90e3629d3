//! The hello that each side starts with, and the goodbye that it may end with.

use std::time::Duration;

use mirrornet_common::{
    Frame, Network,
    frame::{Hello, Reason},
};
use tokio::time::timeout;

use crate::{
    channel::{Channel, End},
    now,
    quic::QuicStream,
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

pub(crate) async fn read_hello(channel: &mut Channel<QuicStream>) -> Result<Hello, End> {
    match channel.greeting().await? {
        Frame::Hello(hello) => Ok(hello),
        Frame::Goodbye(reason) => Err(End::Dismissed(reason)),
        _ => Err(End::protocol("it was sent another frame before the hello")),
    }
}

/// Closing would discard the goodbye, so the peer gets `patience` to read it and close first.
pub(crate) async fn say_goodbye(
    channel: &mut Channel<QuicStream>,
    reason: Reason,
    patience: Duration,
) {
    let said = async {
        if channel.send(Frame::Goodbye(reason)).await.is_ok() {
            channel.stream.connection.closed().await;
        }
    };
    timeout(patience, said).await.ok();
}
