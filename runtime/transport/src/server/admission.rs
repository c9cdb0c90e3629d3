//! Admits a relay's connections by its rules and its limits, and ends those that new rules bar.

use std::{collections::HashMap, future::pending, sync::Arc};

use antidote::Mutex;
use mirrornet_common::{
    Name, PublicKey, SoftwareClaim,
    frame::{Code, Hello, Reason},
};
use tokio::sync::watch;

use super::{handler::ConnId, rules::AdmissionRules};
use crate::{clock::now, skew::check_clock};

pub(super) struct Admission {
    rules: watch::Receiver<Arc<AdmissionRules>>,
    admitted: Mutex<Admitted>,
}

/// What is remembered of the connections that were admitted.
#[derive(Default)]
struct Admitted {
    last_id: ConnId,
    open: u64,
    open_by_agent: HashMap<Name, u64>,
    /// The new key of each agent that has previous ones, once it has connected with it.
    new_keys_used: HashMap<Name, PublicKey>,
}

/// One connection's share of the limits, which is given back when this is dropped.
pub(super) struct Slot<'a> {
    pub id: ConnId,
    pub agent: Name,
    key: PublicKey,
    claim: SoftwareClaim,
    admission: &'a Admission,
}

impl Admission {
    pub(crate) fn new(rules: watch::Receiver<Arc<AdmissionRules>>) -> Self {
        Self { rules, admitted: Mutex::default() }
    }

    pub(crate) fn rules(&self) -> Arc<AdmissionRules> {
        self.rules.borrow().clone()
    }

    /// A reason's text follows "refused the connection: ", so "it" is the relay.
    pub(crate) fn admit(
        &self,
        key: PublicKey,
        hello: &Hello,
        claim: &SoftwareClaim,
    ) -> Result<Slot<'_>, Reason> {
        let rules = self.rules();
        let limits = &rules.network.limits;
        if hello.network != rules.network.id {
            let text = "it serves another network; compare the names in the two topologies";
            return Err(Reason::new(Code::NETWORK, text));
        }
        let agent = rules.agent(key, claim, now().wall)?;
        check_clock(agent, hello.clock, limits.max_skew)?;
        let admitted = &mut *self.admitted.lock();
        admitted.check_key(&rules, agent, key)?;
        let own = admitted.open_by_agent.entry(agent.clone()).or_default();
        if *own >= limits.agent_connections {
            let text = format!("{agent} has reached limits.agent_connections, which is {own}");
            return Err(Reason::new(Code::CONNECTIONS, text));
        }
        if admitted.open >= limits.connections {
            let text = format!("it has reached limits.connections, which is {}", admitted.open);
            return Err(Reason::new(Code::CONNECTIONS, text));
        }
        *own += 1;
        admitted.open += 1;
        admitted.last_id += 1;
        let id = admitted.last_id;
        Ok(Slot { id, agent: agent.clone(), key, claim: claim.clone(), admission: self })
    }
}

impl Admitted {
    /// Refuses a previous key once its agent has been seen to have the one that replaced it.
    fn check_key(
        &mut self,
        rules: &AdmissionRules,
        agent: &Name,
        key: PublicKey,
    ) -> Result<(), Reason> {
        let Some(keys) = rules.network.keys.get(agent).filter(|keys| !keys.previous.is_empty())
        else {
            self.new_keys_used.remove(agent);
            return Ok(());
        };
        if key == keys.current {
            self.new_keys_used.insert(agent.clone(), key);
        } else if self.new_keys_used.get(agent) == Some(&keys.current) {
            let text = format!("{agent}'s previous key {key} is over: it has used its new one");
            return Err(Reason::new(Code::UNLISTED_KEY, text));
        }
        Ok(())
    }
}

impl Slot<'_> {
    /// Waits for rules that would not have admitted this connection, and gives their reason.
    pub(crate) async fn revoked(&self) -> Reason {
        let mut changes = self.admission.rules.clone();
        loop {
            let rules = changes.borrow_and_update().clone();
            if let Some(reason) = rules.objection(&self.agent, self.key, &self.claim, now().wall) {
                return reason;
            }
            if changes.changed().await.is_err() {
                return pending().await;
            }
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut admitted = self.admission.admitted.lock();
        admitted.open -= 1;
        if let Some(own) = admitted.open_by_agent.get_mut(&self.agent) {
            *own -= 1;
        }
    }
}
