//! See hold.c.

use std::hint::black_box;
use std::time::Duration;

#[inline(never)]
fn churn() {
    (1..200).for_each(|byte: u8| drop(black_box(vec![byte; 4096])));
}

#[inline(never)]
fn remember(kept: &mut Vec<Vec<u8>>) {
    kept.push(black_box(vec![1; 1 << 20]));
}

fn main() {
    let (blocks, mut kept) = (std::env::args().nth(1).unwrap().parse().unwrap(), Vec::new());
    for turn in -100.. {
        churn();
        if (0..blocks).contains(&turn) {
            remember(&mut kept);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
