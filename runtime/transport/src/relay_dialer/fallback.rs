//! When a link tries TCP first, and when it tries QUIC again.

use std::time::Duration;

use tokio::time::Instant;

use crate::{dial::Plan, outage::Outage, settings::Settings};

/// What a link remembers of QUIC connections that completed the handshake and then fell silent.
/// A handshake says nothing about such a path, so each one keeps the link on TCP for longer.
#[derive(Default)]
pub(super) struct Fallback {
    /// Until when QUIC is avoided, and what it did.
    avoided: Option<(Instant, Outage)>,
    /// For how long it was last avoided.
    span: Duration,
}

impl Fallback {
    pub(crate) fn plan(&self, now: Instant) -> Plan {
        if self.left(now).is_zero() { Plan::QuicFirst } else { Plan::TcpFirst }
    }

    /// Why a connection that was made by [`Plan::TcpFirst`] is not QUIC.
    pub(crate) fn reason(&self) -> Option<Outage> {
        self.avoided.as_ref().map(|(_, outage)| outage.clone())
    }

    /// A QUIC connection has fallen silent after it had `lasted` so long.
    pub(crate) fn note_silence(
        &mut self,
        now: Instant,
        lasted: Duration,
        why: Outage,
        settings: &Settings,
    ) {
        let (shortest, longest) = settings.quic_avoidance;
        self.span = if lasted > longest { shortest } else { self.span * 4 };
        self.span = self.span.clamp(shortest, longest);
        self.avoided = Some((now + self.span, why));
    }

    /// TCP does not reach the relay either, so the fault was not QUIC's.
    pub(crate) fn note_relay_down(&mut self) {
        if self.avoided.take().is_some() {
            self.span /= 4;
        }
    }

    /// The pause before each attempt of a link on TCP to return to QUIC.
    pub(crate) fn pauses(
        &self,
        now: Instant,
        settings: &Settings,
    ) -> impl Iterator<Item = Duration> + use<> {
        let (first, longest) = settings.quic_retry;
        let later = std::iter::successors(Some(first), move |last| Some(longest.min(*last * 2)));
        [first.max(self.left(now))].into_iter().chain(later.skip(1))
    }

    fn left(&self, now: Instant) -> Duration {
        self.avoided.as_ref().map_or(Duration::ZERO, |(until, _)| *until - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cause;

    fn pauses(fallback: &Fallback, now: Instant) -> Vec<u64> {
        fallback.pauses(now, &Settings::default()).take(7).map(|pause| pause.as_secs()).collect()
    }

    fn silence(fallback: &mut Fallback, now: Instant, lasted: u64) -> u64 {
        let why = Outage::new(Cause::Lost, "stopped answering");
        fallback.note_silence(now, Duration::from_secs(lasted), why, &Settings::default());
        pauses(fallback, now)[0]
    }

    #[test]
    fn quic_is_tried_again_soon_and_then_ever_less_often() {
        assert_eq!(pauses(&Fallback::default(), Instant::now()), [1, 2, 4, 8, 16, 30, 30]);
    }

    #[test]
    fn each_silence_keeps_quic_away_for_longer_until_a_connection_has_lasted() {
        let mut fallback = Fallback::default();
        let now = Instant::now();
        let spans = [5, 5, 5, 5, 5, 5, 5, 601].map(|lasted| silence(&mut fallback, now, lasted));
        assert_eq!(spans, [2, 8, 32, 128, 512, 600, 600, 2]);
    }

    #[test]
    fn outages_of_the_relay_itself_are_not_held_against_quic() {
        let mut fallback = Fallback::default();
        let now = Instant::now();
        assert_eq!(silence(&mut fallback, now, 5), 2);
        for _ in 0..5 {
            silence(&mut fallback, now, 5);
            (0..3).for_each(|_| fallback.note_relay_down());
        }
        assert_eq!(silence(&mut fallback, now, 5), 8);
    }

    #[test]
    fn tcp_goes_first_only_while_quic_is_to_blame() {
        let mut fallback = Fallback::default();
        let now = Instant::now();
        silence(&mut fallback, now, 5);
        assert_eq!(fallback.plan(now), Plan::TcpFirst);
        assert_eq!(fallback.plan(now + Duration::from_secs(2)), Plan::QuicFirst);
        fallback.note_relay_down();
        assert_eq!(fallback.plan(now), Plan::QuicFirst);
    }
}
