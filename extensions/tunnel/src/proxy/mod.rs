//! An HTTP forward proxy that leads only into tunnels.
//!
//! hyper reads each client's requests here, and writes them again to an `upstream` over a stream.
//! A client may ask for another host on the connection that it has, so the `forwarder` picks the
//! stream anew for every request. `head` has what changes on the way, and `body` what does not.

mod body;
mod forwarder;
pub mod head;
mod hosts;
mod stream_io;
mod upstream;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use mirrornet_common::Address;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    sync::{mpsc, oneshot},
};

pub use self::hosts::{Hosts, Mapping};
use self::{
    forwarder::Forwarder,
    head::{MAX_FIELDS, MAX_HEAD},
};
use crate::{bridge, dialer::Dialer, socket::Socket};

/// Serves one client's connection to its end. `timeout` bounds each wait for a close.
pub(crate) async fn serve(
    socket: Socket,
    hosts: &Hosts,
    dialers: &BTreeMap<Address, Arc<Dialer>>,
    timeout: Duration,
) -> io::Result<()> {
    // hyper reads a request only once the last has been answered, so there is always room.
    let (queue, requests) = mpsc::channel(1);
    let service = service_fn(move |request| {
        let (reply, response) = oneshot::channel();
        queue.try_send((request, reply)).ok();
        response
    });
    let mut connection = http1::Builder::new()
        .half_close(true)
        .auto_date_header(false)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(MAX_FIELDS)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(&socket), service);
    let mut forwarder = Forwarder::new(&socket, hosts, dialers, timeout);
    let served = tokio::select! {
        biased;
        served = &mut connection => served,
        upstream_closed = forwarder.run(requests) => {
            upstream_closed?;
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    if let Err(error) = served {
        // hyper has itself answered a head that is not valid, unless it is that of HTTP/2.
        let is_answered = error.is_parse() && !error.is_parse_version_h2();
        if !is_answered && !error.is_incomplete_message() {
            return Err(io::Error::other(error));
        }
    }
    let from_client = connection.into_parts().read_buf;
    if let Some((stream, from_upstream)) = forwarder.finish().await? {
        (&socket).write_all(&from_upstream).await?;
        stream.send(&from_client).await?;
        return bridge::join(socket, &stream).await;
    }
    // Closing on unread bytes would reset the connection under the last response.
    tokio::time::timeout(timeout, copy(&mut &socket, &mut sink())).await.unwrap_or(Ok(0))?;
    socket.close()
}
