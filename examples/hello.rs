//! Alice sends Bob a message, and Bob prints it with the relays that voted for it.

#[tokio::main]
pub(crate) async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let alice = mirrornet::Agent::connect("topology.toml", "alice").await?;
    let bob = mirrornet::Agent::connect("topology.toml", "bob").await?;
    alice.send("bob", "Review the parser, then merge.").await?;
    let inbox = bob.inbox().await?;
    let message = inbox.recv().await?;
    println!("{:?}, agreed by {:?}", message.payload().as_str(), message.agreed());
    inbox.ack(&message).await?;
    Ok(tokio::try_join!(alice.close(), bob.close()).map(drop)?)
}
