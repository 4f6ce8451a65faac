//! The frontier that mixtures of thresholds attain: a concave, piecewise linear curve.

use super::group::{Cut, LinearMetric, SortedGroup};

/// A probability within this of 0 or 1 is rounding error, and would add a useless threshold.
pub const NEGLIGIBLE_PROBABILITY: f64 = 1e-10;

#[derive(Clone, Copy)]
pub struct Vertex {
    pub x: f64,
    pub y: f64,
    pub cut: Cut,
}

/// An upper convex hull, with `x` ascending strictly from 0 to 1.
pub struct Hull(pub Vec<Vertex>);

impl Hull {
    /// Builds the hull of a group's cuts in the metrics `x` and `y`. `x` must be monotonic in the
    /// cut.
    pub fn from_group(group: &SortedGroup, flip: bool, x: LinearMetric, y: LinearMetric) -> Self {
        let build_vertex = |cut: Cut| {
            let selected = group.sum_selected(cut);
            Vertex { x: x.evaluate(selected), y: y.evaluate(selected), cut }
        };
        let mut unflipped = Self(Vec::new());
        let mut flipped = Self(Vec::new());
        for cut in group.iter_cuts(Cut::default()) {
            unflipped.push(build_vertex(cut));
            if flip {
                // Flipped cuts come in descending order of `x`, so their hull is built with `x`
                // negated.
                let vertex = build_vertex(Cut { flipped: true, ..cut });
                flipped.push(Vertex { x: -vertex.x, ..vertex });
            }
        }
        let mut vertices = unflipped.0;
        vertices.extend(flipped.0.iter().map(|&vertex| Vertex { x: -vertex.x, ..vertex }));
        vertices.sort_by(|a, b| a.x.total_cmp(&b.x));
        let mut hull = Self(Vec::new());
        vertices.into_iter().for_each(|vertex| hull.push(vertex));
        hull
    }

    #[inline(always)]
    fn push(&mut self, new: Vertex) {
        if let Some(last) = self.0.last().filter(|last| new.x <= last.x) {
            if new.y <= last.y {
                return;
            }
            self.0.pop();
        }
        while let [.., a, b] = self.0[..]
            && (b.x - a.x) * (new.y - a.y) >= (b.y - a.y) * (new.x - a.x)
        {
            self.0.pop();
        }
        self.0.push(new);
    }

    pub fn iter_cuts(&self) -> impl Iterator<Item = Cut> {
        self.0.iter().map(|vertex| vertex.cut)
    }

    /// Returns the endpoints of the edge over `x`, and the fraction of the edge left of `x`.
    fn find_edge(&self, x: f64) -> (Vertex, Vertex, f64) {
        let right = self.0.partition_point(|vertex| vertex.x < x).clamp(1, self.0.len() - 1);
        let a = self.0[right - 1];
        let b = self.0[right];
        (a, b, ((x - a.x) / (b.x - a.x)).clamp(0.0, 1.0))
    }

    pub fn interpolate(&self, x: f64) -> f64 {
        let (a, b, fraction) = self.find_edge(x);
        a.y + fraction * (b.y - a.y)
    }

    /// Returns the smallest `x` at which a nondecreasing hull reaches `y`.
    pub fn find_first_reaching(&self, y: f64) -> f64 {
        match self.0.partition_point(|vertex| vertex.y < y) {
            0 => 0.0,
            right if right == self.0.len() => 1.0,
            right => {
                let a = self.0[right - 1];
                let b = self.0[right];
                a.x + (y - a.y) / (b.y - a.y) * (b.x - a.x)
            }
        }
    }

    /// The `x` of the first vertex with the highest value.
    pub fn find_peak(&self, value: impl Fn(&Vertex) -> f64) -> f64 {
        self.0
            .iter()
            .rev()
            .max_by(|a, b| value(a).total_cmp(&value(b)))
            .map_or(0.0, |vertex| vertex.x)
    }

    /// The two cuts, and the probability of the second, that reach the hull at `x`.
    pub fn find_mixture(&self, x: f64) -> ([Cut; 2], f64) {
        match self.find_edge(x) {
            (a, _, fraction) if fraction < NEGLIGIBLE_PROBABILITY => ([a.cut; 2], 0.0),
            (_, b, fraction) if fraction > 1.0 - NEGLIGIBLE_PROBABILITY => ([b.cut; 2], 0.0),
            (a, b, fraction) => ([a.cut, b.cut], fraction),
        }
    }
}
