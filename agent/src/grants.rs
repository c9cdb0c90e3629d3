//! Runs an agent's grant [`Authority`] on the real clock and the topology in force.

use std::{sync::Arc, time::SystemTime};

use mirrornet_common::Timestamp;
use mirrornet_guard::{
    grants::{self, Authority, Grant, GrantError, GrantOptions},
    run_blocking,
};

use crate::{
    keys::KeyFiles,
    links::Roles,
    message::{Message, MessageExt},
};

/// The methods of the same names on `Agent` say what these do.
pub(crate) struct Grants {
    authority: Authority,
    roles: Arc<Roles>,
    key_files: Arc<KeyFiles>,
}

impl Grants {
    pub(crate) fn new(authority: Authority, roles: Arc<Roles>, key_files: Arc<KeyFiles>) -> Self {
        Self { authority, roles, key_files }
    }

    pub(crate) fn grant(
        &self,
        to: &str,
        scopes: &[impl AsRef<str>],
        options: &GrantOptions,
    ) -> Result<Grant, GrantError> {
        self.authority.issue(
            &self.roles.network(),
            now(),
            &self.key_files.secrets(),
            to,
            scopes,
            options,
        )
    }

    pub(crate) fn grant_in(&self, message: &Message) -> Result<Grant, GrantError> {
        let token = message.arrival().grant_token().ok_or(GrantError::Missing)?;
        grants::verify(&self.roles.network(), now(), token.clone())
    }

    pub(crate) fn read_grant(&self, token: &str) -> Result<Grant, GrantError> {
        grants::verify_text(&self.roles.network(), now(), token)
    }

    pub(crate) async fn authorize(&self, message: &Message, scope: &str) -> Result<(), GrantError> {
        let authority = self.authority.clone();
        let network = self.roles.network();
        let message = message.incoming.clone();
        let scope = scope.to_owned();
        run_blocking(move || authority.authorize(&network, now(), &message, &scope)).await
    }

    pub(crate) async fn revoke(&self, grant: &str) -> Result<(), GrantError> {
        let authority = self.authority.clone();
        let network = self.roles.network();
        let grant = grant.to_owned();
        run_blocking(move || authority.revoke(&network, &grant)).await
    }

    pub(crate) async fn accept_revocation(&self, message: &Message) -> Result<(), GrantError> {
        let authority = self.authority.clone();
        let network = self.roles.network();
        let message = message.arrival().clone();
        run_blocking(move || authority.accept_revocation(&network, now(), &message)).await
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
