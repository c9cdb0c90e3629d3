//! The native half of `mirrornet.Grant`.

use pyo3::prelude::*;

use crate::{convert::timestamp, payload::Labelled};

#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Grant(pub mirrornet::Grant);

#[pymethods]
impl Grant {
    /// The id, the issuer, the grantee, the scopes, the expiry, the steps and the depth.
    fn fields(&self) -> (String, &str, &str, Vec<&str>, f64, u32, u32) {
        let Self(it) = self;
        let issuer = it.issuer().as_str();
        let grantee = it.grantee().as_str();
        (it.id(), issuer, grantee, it.scopes(), timestamp(it.expires_at()), it.steps(), it.depth())
    }

    fn token(&self) -> String {
        self.0.to_string()
    }

    fn attach(&self, payload: &Labelled) -> Labelled {
        Labelled(self.0.attach(payload.0.clone()))
    }
}
