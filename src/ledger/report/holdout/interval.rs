//! Estimates with 95% confidence intervals.

use serde::Serialize;

/// The normal distribution lies within so many standard deviations of its mean 95% of the time.
const Z: f64 = 1.959_964;

/// A measured value, and the ends of its interval. Those are `None` where there is too little data to have any.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

/// The ratio of two sums over independent groups, such as dollars to conversations.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    value: f64,
    /// The sum below the line.
    size: f64,
    /// `None` with fewer than two groups.
    spread: Option<Spread>,
}

#[derive(Clone, Copy, Debug)]
struct Spread {
    variance: f64,
    degrees_of_freedom: usize,
}

/// The share of some independent trials that succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Proportion {
    value: f64,
    low: f64,
    high: f64,
}

impl Ratio {
    /// Each group is its part of the sum above the line, and of the sum below it. Returns `None` if the latter is zero.
    pub fn of(groups: &[(f64, f64)]) -> Option<Self> {
        let size: f64 = groups.iter().map(|(_, below)| below).sum();
        if size == 0.0 {
            return None;
        }
        let value = groups.iter().map(|(above, _)| above).sum::<f64>() / size;
        let count = groups.iter().filter(|(_, below)| *below > 0.0).count();
        let mut spread = None;
        if count > 1 {
            // This is the cluster-robust variance of a ratio, by the delta method.
            let squares: f64 = groups.iter().map(|(above, below)| (above - value * below).powi(2)).sum();
            let variance = squares / size.powi(2) * count as f64 / (count - 1) as f64;
            spread = Some(Spread { variance, degrees_of_freedom: count - 1 });
        }
        Some(Self { value, size, spread })
    }

    /// Nothing that we measure can be negative, so the interval stops at zero.
    pub fn estimate(self) -> Estimate {
        let estimate = around(self.value, self.spread);
        Estimate { low: estimate.low.map(|low| low.max(0.0)), ..estimate }
    }

    /// The estimate of `self` less `other`.
    pub fn less(self, other: Self) -> Estimate {
        let (small, large) = if self.size < other.size { (self, other) } else { (other, self) };
        let spread = small.spread.zip(large.spread).map(|(of_small, of_large)| {
            // A small arm often holds none of the rare errors or very long conversations, and so looks steadier than it
            // is. We take it to vary at least as much as the large one.
            let borrowed = of_large.variance * large.size / small.size;
            Spread {
                variance: of_small.variance.max(borrowed) + of_large.variance,
                degrees_of_freedom: of_small.degrees_of_freedom.min(of_large.degrees_of_freedom),
            }
        });
        around(self.value - other.value, spread)
    }
}

fn around(value: f64, spread: Option<Spread>) -> Estimate {
    let margin = spread.map(|spread| student_t(spread.degrees_of_freedom) * spread.variance.sqrt());
    Estimate { value, low: margin.map(|margin| value - margin), high: margin.map(|margin| value + margin) }
}

/// The counterpart of [`Z`] for a variance that is itself estimated. Beyond the table it is Fisher's expansion.
fn student_t(degrees_of_freedom: usize) -> f64 {
    const FIRST_FEW: [f64; 6] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447];
    if let Some(exact) = FIRST_FEW.get(degrees_of_freedom - 1) {
        return *exact;
    }
    let degrees = degrees_of_freedom as f64;
    Z + 2.372 / degrees + 2.822 / degrees.powi(2) + 2.556 / degrees.powi(3)
}

impl Proportion {
    /// It has Wilson's interval, which holds even where there is no success. Returns `None` if there is no trial.
    pub fn of(successes: u64, trials: u64) -> Option<Self> {
        if trials == 0 {
            return None;
        }
        let value = successes.min(trials) as f64 / trials as f64;
        let pull = Z * Z / trials as f64;
        let centre = (value + pull / 2.0) / (1.0 + pull);
        let margin = (pull * value * (1.0 - value) + pull * pull / 4.0).sqrt() / (1.0 + pull);
        Some(Self { value, low: (centre - margin).clamp(0.0, value), high: (centre + margin).clamp(value, 1.0) })
    }

    pub fn estimate(self) -> Estimate {
        Estimate { value: self.value, low: Some(self.low), high: Some(self.high) }
    }

    /// The estimate of `self` less `other`, with Newcombe's interval.
    pub fn less(self, other: Self) -> Estimate {
        let value = self.value - other.value;
        let below = (self.value - self.low).hypot(other.high - other.value);
        let above = (self.high - self.value).hypot(other.value - other.low);
        Estimate { value, low: Some(value - below), high: Some(value + above) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_ends(estimate: Estimate, low: f64, high: f64) {
        let is_near = |end: Option<f64>, expected: f64| (end.unwrap() - expected).abs() < 0.001;
        assert!(is_near(estimate.low, low) && is_near(estimate.high, high), "{estimate:?}");
    }

    #[test]
    fn groups_of_one_give_the_t_interval_of_a_mean() {
        let groups: Vec<_> = (1..=10).map(|value| (f64::from(value), 1.0)).collect();
        assert_ends(Ratio::of(&groups).unwrap().estimate(), 3.334, 7.666);
    }

    #[test]
    fn one_group_gives_no_interval_and_none_gives_no_ratio() {
        assert!(Ratio::of(&[(5.0, 3.0)]).unwrap().estimate().low.is_none());
        assert!(Ratio::of(&[(5.0, 0.0)]).is_none());
    }

    #[test]
    fn a_small_arm_without_a_rare_event_is_no_evidence_of_a_difference() {
        let large: Vec<_> = (0..64).map(|group| (f64::from(group % 2), 50.0)).collect();
        let difference = Ratio::of(&large).unwrap().less(Ratio::of(&[(0.0, 1.0); 40]).unwrap());
        assert!(difference.value > 0.0 && difference.low.unwrap() < 0.0, "{difference:?}");
    }

    #[test]
    fn proportions_get_the_intervals_of_wilson_and_newcombe() {
        assert_ends(Proportion::of(0, 20).unwrap().estimate(), 0.0, 0.161);
        assert_ends(Proportion::of(56, 70).unwrap().less(Proportion::of(48, 80).unwrap()), 0.052, 0.334);
    }
}
