//! What a node reports of its topology.

use std::sync::atomic::Ordering;

use mirrornet_metrics::{Page, Source, catalog};

use crate::Registry;

impl Source for Registry {
    fn collect(&self, page: &mut Page) {
        let current = self.current();
        page.add(catalog::REVISION, [], current.topology.revision().unwrap_or(0));
        if let Some(expires) = current.expires() {
            page.add(catalog::EXPIRY, [], expires.0 / 1000);
        }
        page.add(catalog::RELOAD_FAILURES, [], self.failures.load(Ordering::Relaxed));
    }

    fn problem(&self) -> Option<String> {
        self.current().expired().map(|at| format!("has a topology that expired at {at}"))
    }
}
