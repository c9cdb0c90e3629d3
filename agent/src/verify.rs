//! Asking several agents the same thing, and believing only what most of them say.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mirrornet_common::{Address, MessageId, Name, Network, Payload};
use mirrornet_guard::{Guard, QuarantineError};

use crate::{
    message::Message,
    requests::{RequestError, RequestOptions, Requests},
};

/// The most agents that can be asked. Finding those that agree takes up to 2 to this power steps.
const MAX_ASKED: usize = 16;

/// Does the work of `Agent::verify`.
pub(crate) async fn verify(
    requests: &Requests,
    guard: &Guard,
    network: &Network,
    to: &[impl AsRef<str>],
    payload: Payload,
    agree: usize,
    options: &VerifyOptions,
) -> Result<Verified, VerifyError> {
    let agents = agents_to_ask(network, to, agree)?;
    let ask = |(position, to): (usize, _)| {
        let reply = requests.request(to, payload.clone(), &options.request);
        async move { (position, reply.await) }
    };
    let mut replies: FuturesUnordered<_> =
        to.iter().map(AsRef::as_ref).enumerate().map(ask).collect();
    let mut answers = Vec::<(usize, Message)>::new();
    let mut failed = Vec::new();
    let mut agreement = Agreement::default();
    while let Some((position, reply)) = replies.next().await {
        let answer = match reply {
            Ok(answer) => answer,
            Err(error) => {
                failed.push((agents[position].clone(), error));
                continue;
            }
        };
        let alike = answers.iter().filter(|(_, other)| options.agree(other, &answer));
        let group = agreement.add(position, alike.map(|&(position, _)| position), agree);
        answers.push((position, answer));
        if let Some(group) = group {
            return Ok(Verified::of(answers, group));
        }
    }
    let reason = format!("no {agree} of the {} agents that were asked agree", agents.len());
    // One agent's full share of the quarantine must not cost the others' answers.
    let mut all_held = Ok(());
    for (_, answer) in &answers {
        let held = guard.hold(network, answer.incoming.clone(), "verify", &reason).await;
        all_held = all_held.and(held);
    }
    all_held.map_err(VerifyError::NotHeld)?;
    let held = answers.iter().map(|(_, answer)| answer.id()).collect();
    Err(VerifyError::NoAgreement { held, failed })
}

/// Checks the arguments, and returns the agent at each address.
fn agents_to_ask(
    network: &Network,
    to: &[impl AsRef<str>],
    agree: usize,
) -> Result<Vec<Name>, VerifyError> {
    let refuse = VerifyError::BadArgument;
    let asked = to.len();
    if !(1..=MAX_ASKED).contains(&asked) {
        return Err(refuse(format!("ask from 1 to {MAX_ASKED} agents, not {asked}")));
    }
    let least = asked / 2 + 1;
    if !(least..=asked).contains(&agree) {
        return Err(refuse(format!(
            "of {asked} agents, from {least} to {asked} must agree, not {agree}: with fewer, \
                 two answers could both win"
        )));
    }
    let mut agents = Vec::new();
    for to in to {
        let to = to.as_ref().parse::<Address>().map_err(|error| refuse(error.to_string()))?;
        if agents.contains(&to.agent) {
            return Err(refuse(format!(
                "{} is listed twice, but its answer counts only once",
                to.agent
            )));
        }
        if !network.agents.contains(&to.agent) {
            return Err(refuse(format!("the topology has no agent named {}", to.agent)));
        }
        agents.push(to.agent);
    }
    Ok(agents)
}

/// How answers are waited for and compared.
#[derive(Clone, Default)]
#[must_use]
pub struct VerifyOptions {
    request: RequestOptions,
    compare: Option<Arc<Compare>>,
}

type Compare = dyn Fn(&Message, &Message) -> bool + Send + Sync;

impl VerifyOptions {
    /// How long to wait for each answer. The default is 30 seconds, and [`Duration::MAX`] is no
    /// limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { request: self.request.timeout(timeout), ..self }
    }

    /// Says whether two answers agree, which they do only if it says so both ways round. Without
    /// it they need the same format and canonical bytes. Whatever it overlooks is not verified.
    pub fn compare(
        self,
        same: impl Fn(&Message, &Message) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { compare: Some(Arc::new(same)), ..self }
    }

    fn agree(&self, one: &Message, other: &Message) -> bool {
        match &self.compare {
            Some(same) => same(one, other) && same(other, one),
            None => one.payload() == other.payload(),
        }
    }
}

impl fmt::Debug for VerifyOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifyOptions").field("request", &self.request).finish_non_exhaustive()
    }
}

/// The answers that had come by the time enough agreed, in the order that their agents were listed.
#[derive(Clone, Debug)]
pub struct Verified {
    agreed: Vec<Message>,
    others: Vec<Message>,
}

impl Verified {
    /// The first of those that agree. Agreement does not raise its tier.
    pub fn answer(&self) -> &Message {
        &self.agreed[0]
    }

    /// The answers that all agree with one another.
    pub fn agreed(&self) -> &[Message] {
        &self.agreed
    }

    /// The answers that are not among those that agree.
    pub fn others(&self) -> &[Message] {
        &self.others
    }

    fn of(mut answers: Vec<(usize, Message)>, group: Positions) -> Self {
        answers.sort_by_key(|&(position, _)| position);
        let mut agreed = Vec::new();
        let mut others = Vec::new();
        for (position, answer) in answers {
            if has(group, position) { agreed.push(answer) } else { others.push(answer) }
        }
        Self { agreed, others }
    }
}

/// Why no answer was accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The agents or the number that must agree cannot be. Nobody was asked.
    #[error("{0}")]
    BadArgument(String),
    /// Every request has ended, and too few of the answers agree.
    #[error(
        "too few agents agree, and their answers are held for review ({}){}",
        .held.len(),
        .failed.iter().map(|(agent, error)| format!("\n  {agent}: {error}")).collect::<String>()
    )]
    #[non_exhaustive]
    NoAgreement {
        /// The ids of the answers, which are in quarantine.
        held: Vec<MessageId>,
        /// The agents that gave no answer, and why.
        failed: Vec<(Name, RequestError)>,
    },
    /// Too few of the answers agree, and the quarantine did not take them all.
    #[error("too few agents agree, and not all of their answers could be held: {0}")]
    NotHeld(QuarantineError),
}

/// A set of positions in the list of those asked, one bit each.
type Positions = u32;

/// For each answer, those that agree with it, itself included.
///
/// A comparison such as "within 1%" is not transitive, so it is not enough that the others each
/// agree with one answer: a lie could be close to two answers that differ.
#[derive(Default)]
struct Agreement([Positions; MAX_ASKED]);

impl Agreement {
    /// Takes an answer in, and looks for `needed` answers of which every pair agrees.
    fn add(
        &mut self,
        position: usize,
        alike: impl Iterator<Item = usize>,
        needed: usize,
    ) -> Option<Positions> {
        for other in alike.chain([position]) {
            self.0[position] |= 1 << other;
            self.0[other] |= 1 << position;
        }
        let all_agree = |group: Positions| {
            (0..MAX_ASKED).all(|at| !has(group, at) || self.0[at] & group == group)
        };
        (1..=self.0[position])
            .find(|&group| group.count_ones() as usize == needed && all_agree(group))
    }
}

fn has(positions: Positions, position: usize) -> bool {
    positions >> position & 1 == 1
}
