//! Permutation tests of differences between groups, by normal approximations.

/// A contrast with less variance is too far from normal for a chi-squared test.
const MIN_VARIANCE: f64 = 0.1;

/// A group's sum of a function that lies between -1 and 1, minus its expectation.
#[derive(Clone, Copy, Default)]
pub(super) struct Contrast {
    pub deviation: f64,
    /// Under a permutation of the groups within each leaf.
    pub variance: f64,
    /// `variance` times the degrees of freedom. Contrasts that sum to 0 each have less than 1.
    pub weighted_variance: f64,
}

impl Contrast {
    /// For a group with `count` of the `total` rows of a leaf, where the function has `variance`.
    pub fn new(deviation: f64, variance: f64, count: f64, total: f64) -> Self {
        let degrees = 1.0 - count / total;
        let variance = variance * count * (total - count) / (total - 1.0).max(1.0);
        Self { deviation, variance, weighted_variance: degrees * variance }
    }

    pub fn add(&mut self, other: Self) {
        self.deviation += other.deviation;
        self.variance += other.variance;
        self.weighted_variance += other.weighted_variance;
    }
}

/// The tests of a set of contrasts: of their sum of squares, and of the largest.
#[derive(Default)]
pub(super) struct ContrastTest {
    pub sum: ChiSquared,
    max_squared_z: f64,
    count: f64,
}

impl ContrastTest {
    pub fn add(&mut self, Contrast { deviation, variance, weighted_variance }: Contrast) {
        if variance > MIN_VARIANCE {
            let square = ChiSquared { statistic: deviation.powi(2) / variance, degrees: 1.0 };
            self.sum.add(square, weighted_variance / variance);
        }
        if variance > 0.0 {
            // Bernstein's correction, because rare levels and small groups have heavy tails.
            let squared_z = deviation.powi(2) / (variance + deviation.abs() / 3.0);
            self.max_squared_z = self.max_squared_z.max(squared_z);
            self.count += 1.0;
        }
    }

    pub fn compute_p_value(&self) -> f64 {
        let max_p_value =
            2.0 * self.count.max(1.0) * compute_normal_tail(self.max_squared_z.sqrt());
        self.sum.compute_p_value().min(max_p_value)
    }
}

impl FromIterator<Contrast> for ContrastTest {
    fn from_iter<I: IntoIterator<Item = Contrast>>(contrasts: I) -> Self {
        let mut test = Self::default();
        contrasts.into_iter().for_each(|contrast| test.add(contrast));
        test
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ChiSquared {
    pub statistic: f64,
    pub degrees: f64,
}

impl ChiSquared {
    pub fn add(&mut self, other: Self, weight: f64) {
        self.statistic += weight * other.statistic;
        self.degrees += weight * other.degrees;
    }

    /// By Wilson and Hilferty's approximation. 1 if `statistic` does not exceed its expectation.
    pub fn compute_p_value(self) -> f64 {
        if self.statistic <= self.degrees {
            return 1.0;
        }
        // The weights of the contrasts can sum to less than 1, but a square has at least 1 degree.
        let variance = 2.0 / (9.0 * self.degrees.max(1.0));
        let root = (self.statistic / self.degrees).cbrt();
        compute_normal_tail((root - 1.0 + variance) / variance.sqrt())
    }
}

/// The probability that a standard normal variate exceeds a positive `z`, within about 25%.
fn compute_normal_tail(z: f64) -> f64 {
    (-z * z / 2.0).exp() / (2.0 + 2.0 * z)
}
