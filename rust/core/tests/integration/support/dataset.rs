//! Scored rows for the tests of searches and rankings.

use evenhand_core::statistics::confusion::LABEL_COUNT;
use evenhand_core::statistics::sorted::ScoredRows;

use super::{generate_integers, generate_uniform, make_codes};

/// Two groups, of which the first scores higher.
pub struct TestDataset {
    pub scores: Vec<f64>,
    groups: Vec<u8>,
    labels: Vec<u8>,
}

impl TestDataset {
    /// The scores are multiples of `1 / steps`, so that some tie.
    pub fn new(row_count: usize, steps: f64) -> Self {
        let groups = generate_integers(0, row_count, 2);
        let score = |(draw, &group): (f64, &u8)| (draw.powi(1 + i32::from(group)) * steps).round();
        let scores =
            Vec::from_iter(generate_uniform(1, row_count).into_iter().zip(&groups).map(score));
        let scores = Vec::from_iter(scores.into_iter().map(|score| score / steps));
        let labels =
            generate_uniform(2, row_count).into_iter().zip(&scores).map(|(a, &b)| u8::from(a < b));
        Self { labels: labels.collect(), scores, groups }
    }

    pub fn as_scored_rows(&self) -> ScoredRows<'_> {
        let groups = make_codes(&self.groups, 2);
        let labels = make_codes(&self.labels, LABEL_COUNT);
        ScoredRows { scores: &self.scores, groups, labels, weights: None }
    }

    pub fn iter_group(&self, group: u8) -> impl Iterator<Item = (f64, bool)> + Clone {
        let rows = (0..self.scores.len()).filter(move |&row| self.groups[row] == group);
        rows.map(|row| (self.scores[row], self.labels[row] == 1))
    }

    /// Returns a group's selection rate, and its contribution to the overall accuracy.
    pub fn evaluate_group(&self, group: u8, selects: impl Fn(f64) -> bool) -> (f64, f64) {
        let selected = self.iter_group(group).filter(|&(score, _)| selects(score)).count();
        let correct =
            self.iter_group(group).filter(|&(score, label)| selects(score) == label).count();
        let size = self.iter_group(group).count() as f64;
        let row_count = self.scores.len() as f64;
        (selected as f64 / size, correct as f64 / row_count)
    }
}
