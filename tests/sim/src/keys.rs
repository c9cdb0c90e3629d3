//! The agents' keys, in runs under `signed` and `sealed`.

use mirrornet_common::{
    Cloak, Digest, Keyring, Name, Network, Protection, Receipt, SecretKey, Verdict,
    protection::{SigningIdentity, check_receipt},
};

use crate::{
    Check,
    coverage::Seen,
    env::{Env, ms},
    world::World,
};

/// Puts a network under a protection. Some sealed ones have padding and jitter too.
pub(crate) fn protect(env: &mut Env, network: &mut Network, protection: Protection) {
    if protection == Protection::Quorum {
        return;
    }
    network.protection = protection;
    let keys = network.agents.iter().map(|name| (name.clone(), key(name).public().into()));
    network.keys = std::sync::Arc::new(keys.collect());
    if protection == Protection::Sealed && env.one_in(3) {
        env.count(Seen::Cloaked);
        network.cloak = Cloak { padding: 256, jitter: ms(env.pick(&[1, 50])), cover: None };
    }
}

/// What a process of this agent is given when it starts, if the network has keys.
pub(crate) fn draw(env: &mut Env, network: &Network, name: &Name) -> Option<(Keyring, [u8; 32])> {
    network.keys.get(name)?;
    Some((key(name).into(), Digest::of(&env.id().to_be_bytes()).0))
}

impl World {
    /// What an honest party's receipt says to its sender, who must be able to believe it.
    pub fn read_receipt(&mut self, receipt: &Receipt) -> Verdict {
        let network = &self.plan.network;
        if network.protection == Protection::Quorum {
            return receipt.verdict.clone();
        }
        let known = self.facts.receipts.iter().rev().find(|(known, _)| known == receipt);
        if let Some((_, verdict)) = known {
            return verdict.clone();
        }
        let sender = SigningIdentity::new(&key(&receipt.lane.sender).into(), [0; 32]);
        let verdict = check_receipt(&sender, network, receipt).unwrap_or_else(|flaw| {
            self.env.fail(Check::Protocol, format!("{receipt:?} cannot be believed: {flaw}"));
            receipt.verdict.clone()
        });
        let is_legible = matches!(verdict, Verdict::Rejected(_)) && verdict == receipt.verdict;
        if is_legible && network.protection == Protection::Sealed {
            self.env.fail(Check::Secrecy, format!("relays can read {receipt:?}"));
        }
        self.facts.receipts.push((receipt.clone(), verdict.clone()));
        verdict
    }
}

fn key(name: &Name) -> SecretKey {
    SecretKey::from_seed(Digest::of(name.as_str().as_bytes()).0)
}
