//! `mirror mcp`

use std::{future::pending, pin::pin, sync::Arc};

use mirrornet_agent::{AgentExt, Ending};
use mirrornet_mcp::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    agent, connectivity,
    failure::{Failure, Result},
    options::{
        AgentOptions, GlobalOptions,
        guard::{CheckOptions, inherited_source},
    },
    output::AsyncStdout,
    stdio::AsyncStdin,
};
use crate::{InboxOptions, Name};

/// The bytes that wait between the server and each standard stream.
const BUFFER: usize = 64 << 10;

const EXAMPLES: &str = "\
Examples:
  mirror mcp --as alice
  MIRROR_CREDENTIALS=... mirror mcp";

/// Give an MCP host a mailbox, on standard input and output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    agent: AgentOptions,
    /// Read what is sent to AGENT/NAME
    #[arg(long, value_name = "NAME")]
    inbox: Option<Name>,
    #[command(flatten)]
    checks: CheckOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let source = inherited_source()?;
    let builder = args.checks.add_to(args.agent.builder(global));
    let agent = Arc::new(agent::start(builder, &stop).await?);
    let inbox = args.inbox.into_iter().fold(InboxOptions::default(), InboxOptions::name);
    let server =
        Server { agent: agent.clone(), inbox, has_checks: !args.checks.is_empty(), source };
    let (requests, input) = duplex(BUFFER);
    let (output, responses) = duplex(BUFFER);
    let serving = async { server.run(input, output).await.map_err(Failure::other) };
    let mut writing = pin!(write_output(responses));
    let result = tokio::select! {
        biased;
        served = serving => match served {
            Ok(()) => stop.run_until_cancelled(writing).await.unwrap_or(Ok(())),
            failed => failed,
        },
        written = &mut writing => written,
        failure = read_input(requests) => failure,
        refusal = connectivity::watch_until_refused(&agent) => Err(refusal),
        () = stop.cancelled() => Ok(()),
    };
    // The host has had the outcome of every send that it waited for.
    agent.stop_sending(Ending::Interrupted).await;
    agent::close(&agent, result).await
}

/// Passes on standard input and its end. It returns only if that cannot be read.
async fn read_input(mut requests: DuplexStream) -> Result {
    let mut stdin = AsyncStdin::new()?;
    while let Some(block) = stdin.read().await? {
        requests.write_all(&block).await.ok();
    }
    drop(requests);
    pending().await
}

/// Writes the responses until they end, or the host has gone.
async fn write_output(mut responses: DuplexStream) -> Result {
    let stdout = AsyncStdout::new()?;
    loop {
        let mut block = Vec::with_capacity(BUFFER);
        let length = responses.read_buf(&mut block).await.map_err(Failure::other)?;
        if length == 0 || !stdout.write(block).await? {
            return Ok(());
        }
    }
}
