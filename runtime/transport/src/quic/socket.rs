//! A UDP socket that moves many packets in each system call.

use std::{
    cell::RefCell,
    io::{self, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use quinn::udp::{self, BATCH_SIZE, RecvMeta, UdpSocketState};
use quinn_proto::Transmit;
use socket2::{Domain, Protocol, Type};
use tokio::io::{Interest, unix::AsyncFd};

const SOCKET_BUFFER: usize = 4 << 20;
/// The most that the kernel joins into one datagram, and how many of those are read at a time.
const SLOT: usize = 64 << 10;
const SLOTS: usize = if BATCH_SIZE < 8 { BATCH_SIZE } else { 8 };
/// The most bytes of packets that the kernel takes in one send.
const SEND_BYTES: usize = 64_000;

thread_local! {
    /// A thread's sockets share it, so that an idle one has no buffer.
    static RECEIVE_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; SLOT * SLOTS].into());
}

pub(super) struct Socket {
    io: AsyncFd<UdpSocket>,
    udp: UdpSocketState,
}

impl Socket {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket =
            socket2::Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        enlarge_buffer(|size| socket.set_recv_buffer_size(size));
        enlarge_buffer(|size| socket.set_send_buffer_size(size));
        socket.bind(&address.into())?;
        let udp = UdpSocketState::new((&socket).into())?;
        // Watching for room to write, as Tokio's own socket does, wakes the thread after every send.
        #[allow(deprecated, reason = "it is unsound only for a descriptor that it does not own")]
        let io = AsyncFd::with_interest(socket.into(), Interest::READABLE)?;
        Ok(Self { io, udp })
    }

    pub(super) fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.get_ref().local_addr()
    }

    pub(super) fn may_fragment(&self) -> bool {
        self.udp.may_fragment()
    }

    /// How many packets of this size one send can hold.
    pub(super) fn segments(&self, size: u16) -> usize {
        self.udp.max_gso_segments().min(SEND_BYTES / usize::from(size))
    }

    /// Sends, unless the kernel's buffer is full. Any other failure is a lost packet.
    pub(super) fn try_send(&self, transmit: &Transmit, packets: &[u8]) -> bool {
        let transmit = udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &packets[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        self.udp.send(self.io.get_ref().into(), &transmit).is_ok()
    }

    /// Hands `each` the packets of one read.
    pub(super) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        mut each: impl FnMut(&RecvMeta, BytesMut),
    ) -> Poll<io::Result<()>> {
        let mut readiness = ready!(self.io.poll_read_ready(cx))?;
        RECEIVE_BUFFER.with_borrow_mut(|buffer| {
            let mut slots = buffer.chunks_mut(SLOT).map(IoSliceMut::new);
            let mut slots: [_; SLOTS] = std::array::from_fn(|_| slots.next().expect("a slot"));
            let mut metas = [RecvMeta::default(); SLOTS];
            let filled = match self.udp.recv(self.io.get_ref().into(), &mut slots, &mut metas) {
                Ok(filled) => filled,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                // Anyone can cause this with an ICMP message, so it says nothing.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                    return Poll::Ready(Ok(()));
                }
                Err(error) => return Poll::Ready(Err(error)),
            };
            // A read with slots to spare emptied the socket, which saves asking again.
            if filled < SLOTS {
                readiness.clear_ready();
            }
            for (meta, slot) in metas.iter().zip(&slots).take(filled) {
                let mut packets = BytesMut::from(&slot[..meta.len]);
                while packets.len() > meta.stride && meta.stride > 0 {
                    each(meta, packets.split_to(meta.stride));
                }
                each(meta, packets);
            }
            Poll::Ready(Ok(()))
        })
    }
}

/// Linux grants what it can, but macOS may refuse a size above its limit, and by default has room
/// to send only a few packets.
fn enlarge_buffer(set_size: impl Fn(usize) -> io::Result<()>) {
    let mut sizes = [1, 2, 4].into_iter().map(|divisor| SOCKET_BUFFER / divisor);
    if !sizes.any(|size| set_size(size).is_ok()) {
        tracing::debug!("a socket buffer keeps its default size");
    }
}
