//! Scales whole numbers so that their sum stays right.

use crate::Sample;

/// A ratio of two whole numbers, of which the second is not 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fraction {
    part: u128,
    whole: u128,
}

impl Fraction {
    pub const ALL: Self = Self { part: 1, whole: 1 };

    /// `part / whole`, or 1 if `whole` is 0.
    pub fn new(part: u128, whole: u128) -> Self {
        if whole == 0 || part == whole { Self::ALL } else { Self { part, whole } }
    }

    pub fn times(self, other: Self) -> Self {
        Self::new(self.part.saturating_mul(other.part), self.whole.saturating_mul(other.whole))
    }

    /// Scales a number, to the nearest whole one.
    pub fn of(self, number: u128) -> u128 {
        self.carrying()(number)
    }

    /// Scales one number after another, and carries each remainder to the next.
    pub fn carrying(self) -> impl FnMut(u128) -> u128 {
        let mut carried = self.whole / 2;
        move |number| {
            if self == Self::ALL {
                return number;
            }
            let sum = number.saturating_mul(self.part).saturating_add(carried);
            carried = sum % self.whole;
            sum / self.whole
        }
    }

    pub fn scale(self, samples: &mut [Sample]) {
        let (mut counts, mut values) = (self.carrying(), self.carrying());
        for sample in samples {
            sample.count = counts(sample.count.into()) as u64;
            sample.value = values(sample.value);
        }
    }
}
