//! Exponential backoff for retries that no event triggers.

use std::time::Duration;

use tokio::time::Instant;

const MAX_DELAY: Duration = Duration::from_mins(15);

/// The deadline and duration of the current delay. The default value has no delay.
#[derive(Clone, Copy, Default)]
pub struct Backoff(Option<(Instant, Duration)>);

impl Backoff {
    /// Starts the next delay and returns its deadline. The delay is `initial_delay` the first time,
    /// then doubles up to `MAX_DELAY`.
    pub fn start_next_delay(&mut self, initial_delay: Duration) -> Instant {
        let delay =
            self.0.map_or(initial_delay, |(_, previous_delay)| previous_delay * 2).min(MAX_DELAY);
        self.0.insert((Instant::now() + delay, delay)).0
    }

    pub fn has_elapsed(self) -> bool {
        self.0.is_none_or(|(deadline, _)| deadline <= Instant::now())
    }

    pub fn has_started(self) -> bool {
        self.0.is_some()
    }
}
