//! The errors of the core.

#[derive(Clone, Debug, thiserror::Error, PartialEq)]
pub enum Error {
    /// The caller knows the column names, so it reports which column is invalid.
    #[error("the table contains NaN, infinity or values that overflow")]
    NonFinite,
    #[error("scores must be finite, but row {row} has {score} (NaN means missing)")]
    NonFiniteScore { row: usize, score: f64 },
    #[error(
        "scores are interpreted as probabilities and must lie in [0, 1], but row {row} has \
         {score}; for other scores, set predict_method or response_method to \
         'decision_function'"
    )]
    NotProbability { row: usize, score: f64 },
    #[error("the column has too many distinct values")]
    TooManyValues,
    #[error("a threshold search takes at most 4,294,967,295 rows")]
    TooManyRows,
    #[error("cannot allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    /// The interrupt check or a callback asked to stop.
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Solver(String),
}

pub type Result<T> = std::result::Result<T, Error>;
