//! Finds the tools that conversations call clearly less often when they are deferred.
//!
//! Counts of use alone cannot show this: a tool that the model overlooks in the list seems to be one that nobody needs.
//! So each tool's conversations are counted in two samples, by whether they began with its definition in sight.

/// A sample is halved when it reaches this many conversations. It does not fade with the workload's other counts,
/// because a small holdout would then never gather enough evidence.
const MAX_SAMPLE: f32 = 256.0;

/// The test below is an approximation, which needs so many conversations in each sample and so many uses in sight.
const MIN_SAMPLE: f32 = 10.0;
const MIN_USES: f32 = 5.0;

/// A tool becomes underused when its rate of use, deferred, is at most the first share of its rate in sight. It stays so
/// until that share is above the second. The gap keeps it from going back and forth.
const BECOMES_UNDERUSED_BELOW: f32 = 0.7;
const STAYS_UNDERUSED_BELOW: f32 = 0.9;

/// A tool that is used in less than this share of the conversations that see it has fallen out of use.
const MIN_RATE: f32 = 0.01;

/// A bound on the chance that noise alone marks any of a catalog's tools at one look.
const FALSE_ALARMS: f32 = 0.005;

/// How a conversation's plan presents a tool.
///
/// A deferred tool counts as deferred even where we preload it. Preloads go to the conversations that are likeliest to
/// use the tool, so counting those apart would make every tool seem underused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// The tool is resident, or the conversation is sent as it comes.
    InSight,
    Deferred,
}

/// Some conversations that had a tool, and those of them that called it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UseSample {
    pub offered: f32,
    pub used: f32,
}

/// One tool's use with its definition in sight, and without.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UseByExposure {
    pub in_sight: UseSample,
    pub deferred: UseSample,
    /// Whether the tool is used clearly less when it is deferred.
    pub is_underused: bool,
}

impl UseByExposure {
    pub(super) fn count_offer(&mut self, exposure: Exposure) {
        let sample = self.sample(exposure);
        if sample.offered >= MAX_SAMPLE {
            sample.offered /= 2.0;
            sample.used /= 2.0;
        }
        sample.offered += 1.0;
    }

    pub(super) fn count_use(&mut self, exposure: Exposure) {
        let sample = self.sample(exposure);
        sample.used = (sample.used + 1.0).min(sample.offered);
    }

    /// Decides anew whether the tool is underused. The more `tools` are tested beside it, the more evidence that takes.
    pub(super) fn judge(&mut self, tools: usize) {
        let Self { in_sight, deferred, is_underused } = *self;
        if in_sight.offered.min(deferred.offered) < MIN_SAMPLE {
            return;
        }
        let share = deferred.rate() / in_sight.rate().max(MIN_RATE);
        self.is_underused = if is_underused {
            in_sight.rate() >= MIN_RATE && share < STAYS_UNDERUSED_BELOW
        } else {
            in_sight.used >= MIN_USES
                && share <= BECOMES_UNDERUSED_BELOW
                && self.evidence() > (tools as f32 / FALSE_ALARMS).ln()
        };
    }

    /// The log of how much likelier the counts are with two rates than with one, which is half of the G-test's
    /// statistic. Noise exceeds a value `x` with a chance of less than `exp(-x)`.
    fn evidence(&self) -> f32 {
        let Self { in_sight, deferred, .. } = self;
        let pooled = UseSample { offered: in_sight.offered + deferred.offered, used: in_sight.used + deferred.used };
        in_sight.log_likelihood() + deferred.log_likelihood() - pooled.log_likelihood()
    }

    fn sample(&mut self, exposure: Exposure) -> &mut UseSample {
        match exposure {
            Exposure::InSight => &mut self.in_sight,
            Exposure::Deferred => &mut self.deferred,
        }
    }
}

impl UseSample {
    fn rate(self) -> f32 {
        self.used / self.offered
    }

    /// The log of the chance of these outcomes, at the sample's own rate.
    fn log_likelihood(self) -> f32 {
        let term = |count: f32| if count > 0.0 { count * (count / self.offered).ln() } else { 0.0 };
        term(self.used) + term(self.offered - self.used)
    }
}
