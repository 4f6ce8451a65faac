//! Columns that are functions of another column, such as its bins or its logarithm.
//!
//! Repaired separately, the two would disagree in a pattern that identifies the group. A derived
//! column is recomputed from its repaired source instead, and so adds no information.

use crate::Result;
use crate::preprocessing::repair::ranks::{count_up_to, interpolate};
use crate::runtime::{memory, parallel};

/// A function needs this many rows as evidence, and this many outside its most frequent output.
const MIN_ROW_COUNT: f64 = 20.0;
const MIN_MINORITY_ROW_COUNT: f64 = 5.0;
/// A function from or to categories needs this mean number of rows for each category.
const MIN_CATEGORY_ROW_COUNT: f64 = 4.0;
/// A candidate is tested on this many pairs of rows first, and then on this many more rows.
const PAIR_COUNT: usize = 32;
const PROBE_COUNT: usize = 512;

/// The vectors are owned after a fit, and borrowed in a repair.
pub struct Derivation<Array> {
    pub column: usize,
    pub source: usize,
    /// The vertices of the function, sorted by input.
    pub inputs: Array,
    pub outputs: Array,
    /// The output for a missing input. Empty if the fit had none.
    pub missing_output: Array,
    /// Whether an input gets the output of the nearest vertex, instead of an interpolated one.
    pub is_stepped: bool,
    pub is_integer_valued: bool,
}

impl Derivation<&[f64]> {
    /// Returns the indices of the vertices on both sides of each input.
    fn find_segments(&self, inputs: &[f64]) -> impl Iterator<Item = [usize; 2]> {
        let last = self.inputs.len() - 1;
        let counts = count_up_to(self.inputs, inputs).into_iter();
        counts.map(move |count| [count.saturating_sub(1), count.min(last)])
    }

    /// Returns whether each row agrees with the function. Others keep their separate repair.
    pub(super) fn match_rows(&self, inputs: &[f64], values: &[f64], is_code: bool) -> Vec<bool> {
        let is_match = |((segment, input), &value): (([usize; 2], &f64), &f64)| {
            // The fit and the rows can have different float types.
            let is_equal = |output: f64| output as f32 == value as f32;
            if input.is_nan() {
                let mut outputs = self.missing_output.iter();
                return outputs
                    .any(|&output| is_equal(output) || output.is_nan() && value.is_nan());
            }
            let [first, second] = segment.map(|index| self.outputs[index]);
            let is_between = (first < value) == (value < second) && !value.is_nan();
            is_equal(first) | is_equal(second) | (is_between & !is_code)
        };
        self.find_segments(inputs).zip(inputs).zip(values).map(is_match).collect()
    }

    /// Writes the function of `inputs` to the rows that `matches` selects.
    pub(super) fn recompute(&self, inputs: &[f64], matches: &[bool], values: &mut [f64]) {
        for (row, [low, high]) in self.find_segments(inputs).enumerate() {
            if !matches[row] {
                continue;
            }
            if inputs[row].is_nan() {
                values[row] = self.missing_output.first().copied().unwrap_or(values[row]);
                continue;
            }
            // Halved, so that their differences do not overflow.
            let [start, end, input] =
                [self.inputs[low], self.inputs[high], inputs[row]].map(|x| x / 2.0);
            let fraction = if start < end { (input - start) / (end - start) } else { 0.0 };
            values[row] = if self.is_stepped {
                self.outputs[if fraction > 0.5 { high } else { low }]
            } else {
                let output = interpolate(self.outputs[low], self.outputs[high], fraction);
                if self.is_integer_valued { output.round() } else { output }
            };
        }
    }
}

pub struct Feature<'a> {
    /// The rows are in random order within each group.
    pub values: &'a [f64],
    pub is_categorical: bool,
    /// Whether the outputs must be observed values.
    pub is_on_grid: bool,
    /// The number of distinct pairs of a group and a value.
    pub value_count: usize,
}

/// Finds the features that are a monotonic function of a finer one, intervals of a numeric one,
/// or any function of a categorical one. No source is itself derived.
///
/// `row_counts` is the effective number of rows that each row represents.
pub fn find_derivations(
    features: &[Feature],
    row_counts: &[f64],
    step_count: usize,
) -> Result<Vec<Derivation<Vec<f64>>>> {
    let mut order = Vec::from_iter(0..features.len());
    order.sort_by_key(|&index| (!features[index].value_count, features[index].is_categorical));
    let mut sources = Vec::<usize>::new();
    let mut derivations = Vec::new();
    let all_rows = 0..row_counts.len();
    'columns: for column in order {
        parallel::poll_interrupt()?;
        let output = &features[column];
        // Rows where the column changes reject a source quickly, even if the column is sparse.
        let changes =
            (1..all_rows.end).filter(|&row| !is_same(output.values[row - 1], output.values[row]));
        let pairs = Vec::from_iter(changes.take(PAIR_COUNT).map(|row| [row - 1, row]));
        if pairs.is_empty() {
            continue;
        }
        for &source in &sources {
            let candidate = Candidate { input: &features[source], output, row_counts };
            let pair_rows = || pairs.as_flattened().iter().copied();
            let probe_rows = all_rows.clone().step_by(all_rows.end.div_ceil(PROBE_COUNT));
            if candidate.is_consistent(&pairs)
                && candidate.extract_function(pair_rows())?.is_some()
                && candidate.extract_function(pair_rows().chain(probe_rows))?.is_some()
                && let Some(function) = candidate.extract_function(all_rows.clone())?
                && candidate.has_evidence(&function)
            {
                let (inputs, outputs) = candidate.select_vertices(&function.runs, step_count);
                derivations.push(Derivation {
                    column,
                    source,
                    inputs,
                    outputs,
                    missing_output: Vec::from_iter(function.missing_output),
                    is_stepped: output.is_on_grid || candidate.has_categories(),
                    is_integer_valued: function.runs.iter().all(|run| run.output.fract() == 0.0),
                });
                continue 'columns;
            }
        }
        sources.push(column);
    }
    Ok(derivations)
}

fn is_same(left: f64, right: f64) -> bool {
    left == right || left.is_nan() && right.is_nan()
}

/// An interval of inputs that have one output.
struct Run {
    first: f64,
    last: f64,
    output: f64,
    row_count: f64,
}

struct Function {
    runs: Vec<Run>,
    missing_output: Option<f64>,
    input_count: usize,
}

struct Candidate<'a> {
    input: &'a Feature<'a>,
    output: &'a Feature<'a>,
    row_counts: &'a [f64],
}

impl Candidate<'_> {
    fn has_categories(&self) -> bool {
        self.input.is_categorical || self.output.is_categorical
    }

    /// Whether the input changes in each pair of rows, and between numbers in one direction.
    fn is_consistent(&self, pairs: &[[usize; 2]]) -> bool {
        let inputs = self.input.values;
        let outputs = self.output.values;
        let mut increases = false;
        let mut decreases = false;
        pairs.iter().all(|&[first, second]| {
            let product = (inputs[second] - inputs[first]) * (outputs[second] - outputs[first]);
            increases |= product > 0.0;
            decreases |= product < 0.0;
            inputs[first] != inputs[second] && (self.has_categories() || !(increases && decreases))
        })
    }

    /// Returns the function on some `rows`, if they have one.
    fn extract_function(&self, rows: impl Iterator<Item = usize>) -> Result<Option<Function>> {
        let inputs = self.input.values;
        let outputs = self.output.values;
        let mut points =
            memory::try_collect(rows.map(|row| [inputs[row], outputs[row], self.row_counts[row]]))?;
        points.sort_unstable_by(|left, right| left[0].total_cmp(&right[0]));
        let mut runs = Vec::<Run>::new();
        let mut missing_output = None;
        let mut input_count = 0;
        for [input, output, row_count] in points {
            if input.is_nan() {
                if !is_same(*missing_output.get_or_insert(output), output) {
                    return Ok(None);
                }
                continue;
            }
            let is_tie = runs.last().is_some_and(|run| run.last == input);
            input_count += usize::from(!is_tie);
            match runs.last_mut() {
                Some(run) if run.output == output => {
                    run.last = input;
                    run.row_count += row_count;
                }
                _ if is_tie || output.is_nan() => return Ok(None),
                _ => memory::try_push(
                    &mut runs,
                    Run { first: input, last: input, output, row_count },
                )?,
            }
        }
        let mut outputs = Vec::from_iter(runs.iter().map(|run| run.output));
        let is_valid = if self.input.is_categorical {
            true
        } else if self.output.is_categorical {
            outputs.sort_unstable_by(f64::total_cmp);
            outputs.is_sorted_by(|left, right| left < right)
        } else {
            outputs.is_sorted() || outputs.iter().rev().is_sorted()
        };
        Ok(is_valid.then_some(Function { runs, missing_output, input_count }))
    }

    /// Whether the function is unlikely to hold by chance.
    fn has_evidence(&self, function: &Function) -> bool {
        let total: f64 = self.row_counts.iter().sum::<f64>() + 1e-6;
        let run_counts = || function.runs.iter().map(|run| run.row_count);
        let max_count = run_counts().fold(total - run_counts().sum::<f64>(), f64::max);
        let category_count = match (self.input.is_categorical, self.output.is_categorical) {
            (true, _) => function.input_count,
            (false, true) => function.runs.len(),
            (false, false) => 0,
        };
        total >= MIN_ROW_COUNT.max(MIN_CATEGORY_ROW_COUNT * category_count as f64)
            && total - max_count >= MIN_MINORITY_ROW_COUNT
    }

    /// Returns the ends of all runs if there are few, and else of about one run for each step.
    fn select_vertices(&self, runs: &[Run], step_count: usize) -> (Vec<f64>, Vec<f64>) {
        let step_size = runs.iter().map(|run| run.row_count).sum::<f64>() / step_count as f64;
        let keeps_all = runs.len() <= step_count || self.has_categories();
        let mut vertices = Vec::new();
        let mut pending_count = 0.0;
        for (index, run) in runs.iter().enumerate() {
            pending_count += run.row_count;
            // The tails get more vertices, since they can be steep.
            let depth = (index + 1).min(runs.len() - index);
            if keeps_all || depth.is_power_of_two() || pending_count >= step_size {
                vertices.extend([(run.first, run.output), (run.last, run.output)]);
                pending_count = 0.0;
            }
        }
        vertices.dedup();
        vertices.into_iter().unzip()
    }
}
