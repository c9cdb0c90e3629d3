//! `mirror grant`

use std::time::Duration;

use mirrornet::{Agent, Grant, GrantError, GrantOptions, Name};
use mirrornet_common::{Timestamp, guard::Scope};
use serde::Serialize;

use crate::cli::{Exit, Failure, Global, Identity, duration, output};

const EXAMPLES: &str = "\
Examples:
  grant=$(mirror grant issue --as alice --to bob --scope search --steps 5)
  mirror serve --as carol --scope search -- ./search
  mirror request --as bob --to carol --grant \"$grant\" 'a topic'";

/// Lend an agent some of another's scopes. No relay has to be running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a token for the scopes that the issuer holds and the grantee may hold
    #[command(after_help = "Example:\n  mirror grant issue --as alice --to bob --scope search")]
    Issue {
        #[command(flatten)]
        identity: Identity,
        #[command(flatten)]
        terms: Terms,
    },
    /// Verify a token, and print what it allows as JSON
    #[command(after_help = "Example:\n  mirror grant show --as bob \"$grant\"")]
    Show {
        #[command(flatten)]
        identity: Identity,
        token: String,
    },
    /// Make the agent that honours a grant refuse it, and those made under it. It may be running
    #[command(after_help = "Example:\n  mirror grant revoke --as carol ID")]
    Revoke {
        #[command(flatten)]
        identity: Identity,
        /// The grant's id, from `show` or the audit log, or its token
        id: String,
    },
}

#[derive(clap::Args)]
struct Terms {
    /// The only agent that can use it
    #[arg(long, value_name = "AGENT")]
    to: Name,
    /// What to allow
    #[arg(long = "scope", value_name = "SCOPE,...", value_delimiter = ',', required = true)]
    scopes: Vec<Scope>,
    /// How long it lasts
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10m")]
    ttl: Duration,
    /// How many times each agent that acts on it will do so
    #[arg(long, value_name = "N", default_value = "10")]
    steps: u32,
    /// How many times it can be passed on
    #[arg(long, value_name = "N", default_value = "0")]
    depth: u32,
    /// Pass on part of this grant, in place of the issuer's own scopes
    #[arg(long, value_name = "TOKEN")]
    under: Option<String>,
}

#[derive(Serialize)]
struct Shown<'a> {
    id: String,
    issuer: &'a str,
    grantee: &'a str,
    scopes: Vec<&'a str>,
    expires_at: String,
    steps: u32,
    depth: u32,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let start = |identity: Identity| identity.start_agent(global, &identity.load_topology(global)?);
    match args.command {
        Command::Issue { identity, terms } => issue(&start(identity)?, terms),
        Command::Show { identity, token } => show(&start(identity)?.read_grant(&token)?),
        Command::Revoke { identity, id } => revoke(&start(identity)?, &id).await,
    }
}

fn issue(agent: &Agent, terms: Terms) -> Result<(), Failure> {
    let under = terms.under.map(|token| agent.read_grant(&token)).transpose()?;
    let options = GrantOptions::default().ttl(terms.ttl).steps(terms.steps).depth(terms.depth);
    let options = under.iter().fold(options, GrantOptions::under);
    let mut asked: Vec<&str> = terms.scopes.iter().map(Scope::as_str).collect();
    let grant = agent.grant(terms.to.as_str(), &asked, options)?;
    asked.retain(|scope| !grant.scopes().contains(scope));
    if !asked.is_empty() {
        let issuer = grant.issuer();
        let grantee = grant.grantee();
        let asked = asked.join(", ");
        tracing::info!("Left out, since {issuer} does not hold it or {grantee} may not: {asked}");
    }
    output::print(grant)
}

async fn revoke(agent: &Agent, grant: &str) -> Result<(), Failure> {
    agent.revoke(grant).await?;
    tracing::info!("{} now refuses the grant", agent.name());
    Ok(())
}

fn show(grant: &Grant) -> Result<(), Failure> {
    output::print_json(&Shown {
        id: grant.id(),
        issuer: grant.issuer().as_str(),
        grantee: grant.grantee().as_str(),
        scopes: grant.scopes(),
        expires_at: Timestamp::from(grant.expires_at()).to_string(),
        steps: grant.steps(),
        depth: grant.depth(),
    })
}

/// The option with which a command attaches a grant.
#[derive(clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct Attached {
    /// Attach a grant, as `mirror grant issue` printed it
    #[arg(long, value_name = "TOKEN")]
    grant: Option<String>,
}

impl Attached {
    pub fn read(&self, agent: &Agent) -> Result<Option<Grant>, Failure> {
        let grant = self.grant.as_ref().map(|token| agent.read_grant(token)).transpose();
        grant.map_err(|error| Failure::from(error).at("--grant"))
    }
}

impl From<GrantError> for Failure {
    fn from(error: GrantError) -> Self {
        match error {
            GrantError::BadArgument(_) | GrantError::Invalid(_) => Self::usage(error),
            GrantError::State { .. } => Self::other(error),
            _ => Self::new(Exit::Refused, error),
        }
    }
}
