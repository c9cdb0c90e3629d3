//! A long path on loopback: a UDP proxy that holds every datagram for a fixed time.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use tokio::{
    net::UdpSocket,
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

/// Datagrams on their way in one direction. Past this many they are lost, as on any path.
const IN_TRANSIT: usize = 65_536;

type Datagram = (Instant, Vec<u8>);

/// Starts a proxy to `server` that adds `delay` each way, and returns its address.
pub async fn start(
    tasks: &mut JoinSet<io::Result<()>>,
    server: SocketAddr,
    delay: Duration,
) -> io::Result<SocketAddr> {
    let front = socket()?;
    let address = front.local_addr()?;
    tasks.spawn(async move {
        let mut clients = HashMap::new();
        let mut tasks = JoinSet::new();
        let mut buffer = [0; 2048];
        loop {
            let (len, client) = front.recv_from(&mut buffer).await?;
            let onward: &mut mpsc::Sender<Datagram> = match clients.entry(client) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let back = socket()?;
                    let replies = line(&mut tasks, front.clone(), client);
                    tasks.spawn(answer(back.clone(), replies, delay));
                    new.insert(line(&mut tasks, back, server))
                }
            };
            onward.try_send((Instant::now() + delay, buffer[..len].to_vec())).ok();
        }
    });
    Ok(address)
}

async fn answer(
    back: Arc<UdpSocket>,
    replies: mpsc::Sender<Datagram>,
    delay: Duration,
) -> io::Result<()> {
    let mut buffer = [0; 2048];
    loop {
        let len = back.recv(&mut buffer).await?;
        replies.try_send((Instant::now() + delay, buffer[..len].to_vec())).ok();
    }
}

/// A queue whose datagrams are sent to `to` when their time comes.
fn line(
    tasks: &mut JoinSet<io::Result<()>>,
    from: Arc<UdpSocket>,
    to: SocketAddr,
) -> mpsc::Sender<Datagram> {
    let (queue, mut queued) = mpsc::channel::<Datagram>(IN_TRANSIT);
    tasks.spawn(async move {
        while let Some((due, datagram)) = queued.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            from.send_to(&datagram, to).await?;
        }
        Ok(())
    });
    queue
}

fn socket() -> io::Result<Arc<UdpSocket>> {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket).map(Arc::new)
}
