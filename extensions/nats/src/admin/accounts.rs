//! Who may do what on a cluster.
//!
//! Permissions do not cover the subjects that the server answers on, and a client chooses those.
//! In one account, an agent could have its own mail "answered" onto another's subject. So the
//! streams are in an account that no agent is in. Each agent has one to itself, and whatever is
//! published there, by anyone, leaves it only through imports that bear the agent's name.

use mirrornet_common::{Name, PublicKey};

use super::Cluster;
use crate::{
    certificate,
    layout::{self, Bin, Verb, token},
};

const HUB: &str = "MIRROR";

impl Cluster {
    /// `extra` is a further line for the streams' account.
    pub(super) fn accounts(&self, extra: &str) -> String {
        let agents: String =
            self.agents.iter().map(|(name, keys)| self.account(name, keys)).collect();
        format!("accounts {{\n{}{agents}}}\n", self.hub(extra))
    }

    /// The bytes that the streams may take on disk and in memory. NATS counts every replica.
    pub(super) fn room(&self) -> [u64; 2] {
        let limits = &self.network.limits;
        [limits.relay_bytes, limits.volatile_bytes]
            .map(|bytes| bytes.saturating_mul(self.replicas() as u64).min(1 << 60))
    }

    fn hub(&self, extra: &str) -> String {
        let [disk, memory] = self.room();
        let operator = certificate::user(self.key.public());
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

    fn account(&self, name: &Name, keys: &[PublicKey]) -> String {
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
        for bin in Bin::ALL {
            let subjects = self.recipients(name, bin).into_iter().map(|to| bin.subject(&to, &me));
            imports.extend(subjects.map(|subject| format!("{{ service: {} }}", source(&subject))));
            imports.extend(Verb::ALL.map(|verb| {
                let api = source(&verb.api(&bin.stream(name)));
                format!("{{ service: {api}, to: \"{}\" }}", verb.subject(bin))
            }));
        }
        let connections = self.network.limits.agent_connections.min(i32::MAX as u64);
        format!(
            "  \"agent_{me}\" {{\n    limits {{ max_connections: {connections} }}\n    \
             users: {}\n    imports: {}\n  }}\n",
            list(users),
            list(imports)
        )
    }

    /// The tokens of those whose `bin` is open to `from`. A reply goes against the direction of
    /// `may_send_to`, and so does a receipt, so one direction opens both.
    fn recipients(&self, from: &Name, bin: Bin) -> Vec<String> {
        let may_send = |from: &Name, to: &Name| self.network.policy.obstacle(from, to).is_none();
        let is_open = |to: &&Name| {
            let is_at_home = bin == Bin::Receipts || self.network.misrouted(to).is_none();
            // An agent tests a route with a volatile round to itself, and its receipt.
            (*to == from && bin != Bin::Mail)
                || is_at_home && (*to == from || may_send(from, to) || may_send(to, from))
        };
        let open: Vec<_> = self.agents.keys().filter(is_open).map(token).collect();
        if open.len() == self.agents.len() { vec!["*".into()] } else { open }
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let lines: String = items.into_iter().map(|item| format!("      {item}\n")).collect();
    format!("[\n{lines}    ]")
}
