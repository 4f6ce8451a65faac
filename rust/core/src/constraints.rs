//! The parts of a fairness constraint that the post-processors share.

/// Differences up to this size are rounding error, and decide neither a constraint nor a tie.
pub const ROUNDING_TOLERANCE: f64 = 1e-12;

/// The maximum difference between the groups' rates.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub amount: f64,
    /// Whether `amount` is a fraction of the highest rate, as opposed to a difference.
    pub is_relative: bool,
}

impl Tolerance {
    /// Returns the lowest rate that is allowed if the highest is `max_rate`.
    #[inline(always)]
    pub fn min_allowed_rate(self, max_rate: f64) -> f64 {
        if self.is_relative { max_rate * (1.0 - self.amount) } else { max_rate - self.amount }
    }
}
