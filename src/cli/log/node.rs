//! Which agent or relay a line of the log comes from.

use std::{cell::OnceCell, sync::OnceLock};

use crate::Name;

static OF_PROCESS: OnceLock<Name> = OnceLock::new();

thread_local! {
    static OF_THREAD: OnceCell<Name> = const { OnceCell::new() };
}

/// Names the node that the whole command acts as.
pub(crate) fn set_for_process(name: Name) {
    OF_PROCESS.set(name).ok();
}

/// Names the relay that this thread works for, in a process that may run several.
pub(crate) fn set_for_thread(name: &Name) {
    OF_THREAD.with(|cell| cell.set(name.clone()).ok());
}

pub(crate) fn of_thread() -> Option<Name> {
    OF_THREAD.try_with(|cell| cell.get().cloned()).ok().flatten()
}

pub(crate) fn of_thread_or_process() -> Option<Name> {
    of_thread().or_else(|| OF_PROCESS.get().cloned())
}
