//! What the demo prints. It is coloured only on a terminal.

use console::style;
use mirrornet_topology::wording;

use super::{
    excerpt::Excerpt,
    trial::{HeardVote, TrialResult, TrialRoute},
};

/// About how much of a message one round carries.
const ROUND_BYTES: usize = 256 << 10;

pub(crate) fn opening(sent: &[u8]) -> String {
    format!(
        "{} alice sends bob {} through relays on this machine, over QUIC.\n\n    {}",
        style("MIRROR demo:").bold(),
        wording::count(sent.len(), "byte"),
        Excerpt::start(sent),
    )
}

pub(crate) fn heading(number: usize, text: &str) -> String {
    format!("\n{}", style(format!("{number}. {text}")).bold())
}

pub(crate) fn outcome(outcome: &TrialResult, sent: &[u8]) -> String {
    let titles = format!("{:7}{:9}{:17}{}", "relay", "role", "alice gave it", "its vote to bob");
    let mut lines = vec![String::new(), format!("    {}", style(titles).dim())];
    lines.extend(outcome.routes.iter().map(row));
    if sent.len() > ROUND_BYTES {
        let note = "A large message takes several rounds, each with its own roles and vote.";
        lines.push(format!("    {}", style(note).dim()));
    }
    lines.push(String::new());
    lines.extend(verdict(outcome, sent).into_iter().map(|line| format!("    {line}")));
    lines.join("\n")
}

pub(crate) fn closing() -> String {
    format!(
        "\nA forgery needs a majority of the relays, so give them separate owners and hosts.\n\
         To run a network of your own: {}",
        style("mirror init").bold()
    )
}

fn row(TrialRoute { relay, carrier, vote }: &TrialRoute) -> String {
    let (role, given) =
        if *carrier { ("carrier", "the message") } else { ("witness", "its digest") };
    let vote = match vote {
        HeardVote::Agreed(digest) => format!("{digest:.12}  accepted"),
        HeardVote::Dissented(digest) => style(format!("{digest:.12}  outvoted")).red().to_string(),
        HeardVote::Unheard => "none".into(),
    };
    format!("    {:7}{role:9}{given:17}{vote}", relay.as_str())
}

fn verdict(outcome: &TrialResult, sent: &[u8]) -> Vec<String> {
    let agreed = outcome.routes.iter().filter(|route| matches!(route.vote, HeardVote::Agreed(_)));
    let votes = format!("{} of {}", agreed.count(), outcome.routes.len());
    let dissent = match wording::list(outcome.dissenters()) {
        nobody if nobody.is_empty() => "No relay dissented, so he cannot tell.".into(),
        names => format!("He names {names} as dissenters."),
    };
    let received = &outcome.received[..];
    let (mut lines, label, relation) = if received == sent {
        let lines = vec![format!("bob got     {}", Excerpt::start(received))];
        (lines, style("INTACT").green(), "identical to what alice sent")
    } else {
        let [original, forgery] = Excerpt::difference(sent, received);
        let lines = vec![format!("alice sent  {original}"), format!("bob got     {forgery}")];
        (lines, style("FORGED").red(), "which alice never sent")
    };
    lines.push(format!("{}      bob accepted what {votes} voted for, {relation}.", label.bold()));
    lines.push(format!("            {dissent}"));
    lines
}
