//! Who may do what on a cluster.
//!
//! Permissions do not cover the subjects that the server answers on, and a client chooses those.
//! In one account, an agent could have its own mail "answered" onto another's subject. So the
//! streams are in an account that no agent is in. Each agent has one to itself, and whatever is
//! published there, by anyone, leaves it only through imports that bear the agent's name.

use mirrornet_common::{Name, PublicKey};

use super::cluster::Cluster;
use crate::{
    certificate,
    layout::{self, StreamKind, Verb, token},
};

const HUB: &str = "MIRROR";

/// `extra` is a further line for the streams' account.
pub(super) fn accounts(cluster: &Cluster, extra: &str) -> String {
    let agents: String =
        cluster.agents.iter().map(|(name, keys)| account(cluster, name, keys)).collect();
    format!("accounts {{\n{}{agents}}}\n", hub(cluster, extra))
}

fn hub(cluster: &Cluster, extra: &str) -> String {
    let [disk, memory] = cluster.room();
    let operator = certificate::user(cluster.key.public());
    let services = Verb::ALL.map(|verb| verb.api("*")).into_iter();
    let services = services.chain([format!("{}.>", layout::PUT)]);
    let exports = (services.map(|subject| format!("{{ service: \"{subject}\" }}")))
        .chain([format!("{{ stream: \"{}.>\" }}", layout::NEW)]);
    format!(
        "  {HUB} {{\n    jetstream {{ max_file: {disk}, max_mem: {memory} }}\n    \
         users: [{{ user: \"{operator}\" }}]\n    exports: {}\n    {extra}\n  }}\n",
        list(exports)
    )
}

fn account(cluster: &Cluster, name: &Name, keys: &[PublicKey]) -> String {
    let me = token(name);
    let announced = layout::announcements(name);
    let answers = format!("{}.>", layout::ANSWERS);
    let permissions = format!(
        "publish: [\"{}.*.*.{me}\", \"mirror1.*.*\", \"{answers}\"], \
         subscribe: [\"{announced}\", \"{answers}\"]",
        layout::PUT
    );
    let users = keys.iter().map(|&key| {
        format!("{{ user: \"{}\", permissions: {{ {permissions} }} }}", certificate::user(key))
    });
    let source = |subject: &str| format!("{{ account: {HUB}, subject: \"{subject}\" }}");
    let mut imports = vec![format!("{{ stream: {} }}", source(&announced))];
    for kind in StreamKind::ALL {
        let subjects = recipients(cluster, name, kind).into_iter().map(|to| kind.subject(&to, &me));
        imports.extend(subjects.map(|subject| format!("{{ service: {} }}", source(&subject))));
        imports.extend(Verb::ALL.map(|verb| {
            let api = source(&verb.api(&kind.stream(name)));
            format!("{{ service: {api}, to: \"{}\" }}", verb.subject(kind))
        }));
    }
    let connections = cluster.network.limits.agent_connections.min(i32::MAX as u64);
    format!(
        "  \"agent_{me}\" {{\n    limits {{ max_connections: {connections} }}\n    \
         users: {}\n    imports: {}\n  }}\n",
        list(users),
        list(imports)
    )
}

/// The tokens of those whose stream of this `kind` is open to `from`. A reply goes against the direction of
/// `may_send_to`, and so does a receipt, so one direction opens both.
fn recipients(cluster: &Cluster, from: &Name, kind: StreamKind) -> Vec<String> {
    let may_send = |from: &Name, to: &Name| cluster.network.policy.obstacle(from, to).is_none();
    let is_open = |to: &&Name| {
        let is_at_home = kind == StreamKind::Receipts || cluster.network.misrouted(to).is_none();
        // An agent tests a route with a volatile round to itself, and its receipt.
        (*to == from && kind != StreamKind::Mail)
            || is_at_home && (*to == from || may_send(from, to) || may_send(to, from))
    };
    let open: Vec<_> = cluster.agents.keys().filter(is_open).map(token).collect();
    if open.len() == cluster.agents.len() { vec!["*".into()] } else { open }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let lines: String = items.into_iter().map(|item| format!("      {item}\n")).collect();
    format!("[\n{lines}    ]")
}
