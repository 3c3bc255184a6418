//! See drip.c.

use std::hint::black_box;

const BLOCK: usize = 256;

#[inline(never)]
fn churn() {
    black_box([(); 20].map(|()| vec![1_u8; BLOCK]));
}

#[inline(never)]
fn remember() -> usize {
    black_box(vec![1_u8; BLOCK]).leak().len()
}

fn main() {
    let (keeps, mut kept) = (std::env::args().nth(1).is_some_and(|it| it == "1"), 0);
    loop {
        for _ in 0..50 {
            churn();
            kept += if keeps { remember() } else { 0 };
        }
        println!("{kept}");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
