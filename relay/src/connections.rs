//! A relay's open connections, and which of them have something new to send.

use std::collections::{BTreeMap, BTreeSet};

use mirrornet_common::{Frame, Name};
use mirrornet_transport::ConnId;

use crate::connection::Connection;

#[derive(Debug, Default)]
pub(crate) struct Connections {
    open: BTreeMap<ConnId, Connection>,
    woken: BTreeSet<ConnId>,
}

impl Connections {
    pub(crate) fn open(&mut self, conn: ConnId, agent: Name) {
        self.open.insert(conn, Connection::new(conn, agent));
    }

    pub(crate) fn close(&mut self, conn: ConnId) -> Option<Connection> {
        self.open.remove(&conn)
    }

    pub(crate) fn get(&self, conn: ConnId) -> Option<&Connection> {
        self.open.get(&conn)
    }

    /// It does not wake the connection, so new work goes through [`Self::update`].
    pub(crate) fn get_mut(&mut self, conn: ConnId) -> Option<&mut Connection> {
        self.open.get_mut(&conn)
    }

    /// Changes a connection and wakes it, if it is still open.
    pub(crate) fn update(&mut self, conn: ConnId, change: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.open.get_mut(&conn) {
            change(connection);
            self.woken.insert(conn);
        }
    }

    pub(crate) fn answer(&mut self, conn: ConnId, frame: Frame) {
        self.update(conn, |connection| connection.queue_answer(frame));
    }

    pub(crate) fn wake_all(&mut self) {
        self.woken.extend(self.open.keys());
    }

    pub(crate) fn poll_wake(&mut self) -> Option<ConnId> {
        self.woken.pop_first()
    }
}
