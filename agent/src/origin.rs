//! Decides whether an agent comes from a topology file or from an invitation.

use std::path::{Path, PathBuf};

use mirrornet_common::{Name, NameError};
use mirrornet_topology::{
    Invitation,
    path::{self, PathError},
};

use crate::environment::{self, CREDENTIALS};

const DEFAULT_TOPOLOGY: &str = "topology.toml";

/// Where an agent gets its name and its topology. A mistake is kept until the agent starts.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    File { topology: Result<PathBuf, PathError>, name: Result<Name, NameError> },
    Invited(Box<Invitation>),
    Invalid(String),
}

impl Origin {
    pub(crate) fn file(topology: &Path, name: &str) -> Self {
        Self::File { topology: path::resolve(topology), name: name.parse() }
    }

    /// `source` is what an error calls the line.
    pub(crate) fn invited(line: &str, source: &str) -> Self {
        match line.parse() {
            Ok(invitation) => Self::Invited(Box::new(invitation)),
            Err(error) => Self::Invalid(format!("{source}: {error}")),
        }
    }

    /// [`Agent::from_options`](crate::Agent::from_options) has the rules.
    pub(crate) fn choose(
        topology: Option<PathBuf>,
        name: Option<&str>,
        line: Option<&str>,
    ) -> Self {
        if let Some(line) = line {
            return match topology {
                Some(_) => Self::Invalid("give either credentials or a topology, not both".into()),
                None => Self::invited(line, "the credentials").named(name, "the credentials are"),
            };
        }
        let topology = topology.or_else(environment::topology);
        let default = Path::new(DEFAULT_TOPOLOGY);
        match (topology, name, environment::credentials()) {
            (_, None, Some(line)) => Self::invited(&line, CREDENTIALS),
            (_, None, None) => Self::Invalid(format!(
                "no agent was named: give its name, as `--as` does, or set {CREDENTIALS}"
            )),
            (Some(topology), Some(name), _) => Self::file(&topology, name),
            (None, Some(name), None) => Self::file(default, name),
            (None, Some(name), Some(line)) => match Self::invited(&line, CREDENTIALS) {
                Self::Invited(other) if other.name.as_str() != name && default.exists() => {
                    Self::file(default, name)
                }
                invited => invited.named(Some(name), &format!("{CREDENTIALS} is")),
            },
        }
    }

    /// Refuses an invitation that is for another agent than `name`.
    fn named(self, name: Option<&str>, subject: &str) -> Self {
        match (&self, name) {
            (Self::Invited(invitation), Some(name)) if invitation.name.as_str() != name => {
                let own = &invitation.name;
                Self::Invalid(format!("{subject} for {own}, and another agent was named"))
            }
            _ => self,
        }
    }
}
