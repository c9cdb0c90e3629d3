//! All that one check saw of one relay.

use std::time::Duration;

use mirrornet_common::frame::backlog::Histogram;
use mirrornet_transport::{self as transport, ConnectionInfo, LinkState, Outage, Via};

use super::machine::{ClockOffset, ProbeResult};

#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub link: LinkState,
    pub connection: Option<ConnectionInfo>,
    pub result: ProbeResult,
}

impl Observation {
    pub(crate) fn is_via(&self, via: Via) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.via == via)
    }

    /// What the relay says of when the mail on its disk was sent.
    pub(crate) fn histogram(&self) -> Option<&Histogram> {
        self.result.backlog.as_ref()?.histogram.as_ref()
    }

    /// The latest reading of the relay's clock.
    pub(crate) fn clock(&self) -> Option<ClockOffset> {
        let greeted = self.connection.as_ref().and_then(|connection| {
            Some(ClockOffset {
                millis: connection.clock_offset_ms?,
                error: connection.round_trip / 2,
            })
        });
        let refused = match &self.link {
            LinkState::Down(Outage { cause: transport::Cause::Clock { offset_ms }, .. }) => {
                offset_ms.map(|millis| ClockOffset { millis, error: Duration::ZERO })
            }
            _ => None,
        };
        // An answer that comes with no canary behind it may be a stale one.
        self.result.clock.filter(|_| self.result.round_trip.is_some()).or(greeted).or(refused)
    }
}
