//! `mirror grant`

use std::time::Duration;

use mirrornet_common::{Timestamp, policy::Scope};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    agent,
    failure::Result,
    options::{AgentOptions, GlobalOptions, duration},
    output,
};
use crate::{Agent, Grant, GrantOptions, Name};

const EXAMPLES: &str = "\
Examples:
  grant=$(mirror grant issue --as alice --to bob --scope search --steps 5)
  mirror serve --as carol --scope search -- ./search
  mirror request --as bob --to carol --grant \"$grant\" 'a topic'";

/// Let one agent use some of another's permissions for a limited time
///
/// A permission is called a scope. These commands need no running relay.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a grant, and print it as a token
    ///
    /// Scopes that the issuer does not hold, or that the grantee may not hold, are left out.
    #[command(after_help = "Example:\n  mirror grant issue --as alice --to bob --scope search")]
    Issue {
        #[command(flatten)]
        agent: AgentOptions,
        #[command(flatten)]
        options: IssueOptions,
    },
    /// Verify a token, and print what it allows as JSON
    #[command(after_help = "Example:\n  mirror grant show --as bob \"$grant\"")]
    Show {
        #[command(flatten)]
        agent: AgentOptions,
        /// The token that `grant issue` printed
        token: String,
    },
    /// Make this agent refuse a grant, and any made from it, even while the agent runs
    #[command(after_help = "Example:\n  mirror grant revoke --as carol ID")]
    Revoke {
        #[command(flatten)]
        agent: AgentOptions,
        /// The grant's token, or its id from `grant show` or the audit log
        id: String,
    },
}

#[derive(clap::Args)]
struct IssueOptions {
    /// The only agent that may use the grant
    #[arg(long, value_name = "AGENT")]
    to: Name,
    /// The scopes to grant
    #[arg(long = "scope", value_name = "SCOPE,...", value_delimiter = ',', required = true)]
    scopes: Vec<Scope>,
    /// How long the grant lasts
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10m")]
    ttl: Duration,
    /// How many times each agent that honours the grant will act on it
    #[arg(long, value_name = "N", default_value = "10")]
    steps: u32,
    /// How many times the grant may be passed on
    #[arg(long, value_name = "N", default_value = "0")]
    depth: u32,
    /// Pass on part of this grant, instead of the issuer's own scopes
    #[arg(long, value_name = "TOKEN")]
    under: Option<String>,
}

#[derive(Serialize)]
struct GrantJson<'a> {
    id: String,
    issuer: &'a str,
    grantee: &'a str,
    scopes: Vec<&'a str>,
    expires_at: String,
    steps: u32,
    depth: u32,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let start = |options: AgentOptions| agent::start(options.builder(global), &stop);
    match args.command {
        Command::Issue { agent, options } => issue(&start(agent).await?, options),
        Command::Show { agent, token } => show(&start(agent).await?.read_grant(&token)?),
        Command::Revoke { agent, id } => revoke(&start(agent).await?, &id).await,
    }
}

fn issue(agent: &Agent, options: IssueOptions) -> Result {
    let IssueOptions { to, scopes, ttl, steps, depth, under } = options;
    let under = under.map(|token| agent.read_grant(&token)).transpose()?;
    let options = GrantOptions::default().ttl(ttl).steps(steps).depth(depth);
    let options = under.iter().fold(options, GrantOptions::under);
    let mut asked: Vec<&str> = scopes.iter().map(Scope::as_str).collect();
    let grant = agent.grant(to.as_str(), &asked, options)?;
    asked.retain(|scope| !grant.scopes().contains(scope));
    if !asked.is_empty() {
        let issuer = grant.issuer();
        let grantee = grant.grantee();
        let asked = asked.join(", ");
        tracing::info!(
            "Left out these scopes, since {issuer} does not hold them or {grantee} may not: {asked}"
        );
    }
    output::print(grant)
}

async fn revoke(agent: &Agent, grant: &str) -> Result {
    agent.revoke(grant).await?;
    tracing::info!("{} now refuses the grant", agent.name());
    Ok(())
}

fn show(grant: &Grant) -> Result {
    output::print_json(&GrantJson {
        id: grant.id(),
        issuer: grant.issuer().as_str(),
        grantee: grant.grantee().as_str(),
        scopes: grant.scopes(),
        expires_at: Timestamp::from(grant.expires_at()).to_string(),
        steps: grant.steps(),
        depth: grant.depth(),
    })
}
