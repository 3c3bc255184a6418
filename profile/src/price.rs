//! Turns cores and bytes into money.

pub use pilotlight_proto::v1::Price;

use crate::ProfileType;

/// A twelfth of a year, by which cloud providers quote.
const HOURS_A_MONTH: f64 = 730.0;
pub const GIB: f64 = (1u64 << 30) as f64;
/// About what a large cloud asks for a general-purpose machine on demand, in US dollars.
const DEFAULT_CORE_HOUR: f64 = 0.032;
const DEFAULT_GIB_HOUR: f64 = 0.004;

/// What an operator pays for CPU time and for memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Prices {
    pub core: Price,
    pub gib: Price,
}

impl Prices {
    /// A price that is not given is the default, which is in dollars.
    pub fn new(core_hour: Option<f64>, gib_hour: Option<f64>, currency: &str) -> Self {
        let price = |given: Option<f64>, default: f64, unit: &str| {
            let per_hour = given.unwrap_or(default);
            let which = if given.is_some() { "" } else { "the default price of " };
            let basis = format!("{which}{} a {unit}-hour", with_currency(per_hour, currency));
            Price { per_hour, currency: currency.into(), basis }
        };
        Self {
            core: price(core_hour, DEFAULT_CORE_HOUR, "core"),
            gib: price(gib_hour, DEFAULT_GIB_HOUR, "GiB"),
        }
    }

    /// Only what a machine is paid for has one.
    pub fn of(&self, ProfileType { name, unit }: &ProfileType) -> Option<Price> {
        match (&**name, &**unit) {
            ("cpu", "nanoseconds") => Some(self.core.clone()),
            ("resident", "bytes") => Some(self.gib.clone()),
            _ => None,
        }
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self::new(None, None, "$")
    }
}

/// What so many cores, or GiB, cost in a month.
pub fn monthly_cost(price: &Price, amount: f64) -> f64 {
    amount * price.per_hour * HOURS_A_MONTH
}

/// Such as `$8.18`, `$1204` or `CHF 0.35`. An estimate does not deserve more digits.
pub fn money(amount: f64, price: &Price) -> String {
    let text = match amount.abs() {
        0.0 => with_currency("0.00", &price.currency),
        ..0.005 => return format!("<{}", with_currency("0.01", &price.currency)),
        size @ ..99.995 => with_currency(format!("{size:.2}"), &price.currency),
        size => with_currency(format!("{size:.0}"), &price.currency),
    };
    if amount < 0.0 { format!("-{text}") } else { text }
}

fn with_currency(number: impl std::fmt::Display, currency: &str) -> String {
    let gap = if currency.ends_with(char::is_alphabetic) { " " } else { "" };
    format!("{currency}{gap}{number}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A default is marked as one, and an amount keeps its sign and its currency.
    #[test]
    fn amounts_are_written_as_people_do() {
        let Prices { core, gib } = Prices::new(Some(0.05), None, "$");
        assert_eq!(core.basis, "$0.05 a core-hour");
        assert_eq!(gib.basis, "the default price of $0.004 a GiB-hour");
        let written = [monthly_cost(&core, 2.0), 0.0, 0.001, -8.176, 1204.4];
        assert_eq!(
            written.map(|amount| money(amount, &core)),
            ["$73.00", "$0.00", "<$0.01", "-$8.18", "$1204"]
        );
        assert_eq!(money(0.35, &Prices::new(Some(1.0), Some(1.0), "CHF").core), "CHF 0.35");
    }
}
