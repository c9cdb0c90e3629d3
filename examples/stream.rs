//! Streams a reply from one agent to another, on the network that `mirror init` makes.

use mirrornet::{Agent, Message, ServeOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let alice = Agent::connect("topology.toml", "alice").await?;
    let bob = Agent::connect("topology.toml", "bob").await?;
    let inbox = bob.inbox().await?;
    let shout = async |request: Message| {
        for word in request.payload().as_str().unwrap_or_default().split(' ') {
            request.send_chunk(word.to_uppercase()).await?;
        }
        Ok(())
    };
    let ask = async {
        let mut words = alice.stream("bob", "one word at a time").await?;
        while let Some(word) = words.next().await? {
            println!("{:?}", word.payload().as_str());
        }
        Ok::<_, Box<dyn std::error::Error>>(inbox.close().await?)
    };
    let (served, asked) = tokio::join!(inbox.serve(ServeOptions::default(), shout), ask);
    served?;
    asked?;
    Ok(tokio::try_join!(alice.close(), bob.close()).map(drop)?)
}
