//! Makes a batch's payload into what the store takes, within the memory for decoding.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::{Block, Labels};
use tokio::task::JoinError;
use tonic::Status;

use super::admit::{self, Input, Refusal, Sender};
use super::series_locks::SeriesGuards;
use super::{Ingest, Readings};
use crate::memory::{self, Reservation, Shortage};
use crate::store::{Contents, Excess, LastReadings, RefusalRow, SeriesId, address};

/// Contents, or why the batch will never be stored.
type Prepared = Result<Contents, Refusal>;

/// The slices that were taken out of a batch, as their series have no room.
#[derive(Debug, Default)]
pub(super) struct LeftOut {
    /// The labels of each slice.
    pub(super) labels: Vec<Labels>,
    pub(super) rows: Vec<RefusalRow>,
}

fn crashed(error: JoinError) -> Status {
    Status::internal(error.to_string())
}

impl Ingest {
    /// Checks and encodes an input. Hold the guards and the reservation until its commit.
    pub(super) async fn prepare(
        &self,
        input: Input,
        sender: &Sender,
        readings: Readings,
    ) -> Result<(Prepared, SeriesGuards, Reservation), Status> {
        let input = Arc::new(input);
        let attempt = || self.try_to_prepare(input.clone(), sender.clone(), readings);
        match self.store.memory.decoding.run(attempt).await {
            Ok((prepared, mut reservation)) => {
                let (prepared, guards) = prepared?;
                reservation.shrink_to(prepared.as_ref().map_or(0, Contents::memory_bytes));
                Ok((prepared, guards, reservation))
            }
            Err(busy @ Shortage::Busy) => Err(Status::unavailable(busy.to_string())),
            Err(shortage) => {
                Ok((Err(Refusal::Memory(shortage)), SeriesGuards::new(), Reservation::default()))
            }
        }
    }

    async fn try_to_prepare(
        &self,
        input: Arc<Input>,
        sender: Sender,
        readings: Readings,
    ) -> Result<(Prepared, SeriesGuards), Status> {
        let retention = self.store.retention().age;
        let admit = move || admit::admit(&input, &sender, Timestamp::now(), retention);
        let (admitted, _decoded) = memory::blocking(admit).await.map_err(crashed)?;
        let (bytes, mut block) = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => return Ok((Err(refusal), SeriesGuards::new())),
        };
        let series = readings.series(&block.slices);
        let guards = self.series_locks.lock(&series).await;
        let latest = self.store.catalog.last_readings(&series).await;
        let mut latest = latest.map_err(|error| Status::unavailable(error.to_string()))?;
        let placed = memory::blocking(move || {
            readings.place(&mut block.slices, &mut latest);
            let bytes = if series.is_empty() { bytes } else { admit::encode(&block)? };
            let mut contents = Contents::new(bytes, &block);
            contents.readings = latest;
            Ok(contents)
        });
        Ok((placed.await.map_err(crashed)?.0, guards))
    }

    /// A block without the series that are over a limit. `None` if it has no others.
    pub(super) async fn without(
        &self,
        block: Bytes,
        mut readings: LastReadings,
        excess: HashMap<SeriesId, Excess>,
    ) -> Result<(Option<Contents>, LeftOut), Status> {
        readings.retain(|series, _| !excess.contains_key(series));
        let ran = self.store.memory.decoding.run_blocking(move || take_out(&block, &excess)).await;
        let taken = ran.map_err(|shortage| Status::unavailable(shortage.to_string()))?;
        let taken = taken.map_err(crashed)?;
        let (mut rest, left_out) = taken.map_err(|error| Status::internal(error.to_string()))?;
        if let Some(rest) = &mut rest {
            rest.readings = readings;
        }
        Ok((rest, left_out))
    }
}

fn take_out(
    bytes: &[u8],
    excess: &HashMap<SeriesId, Excess>,
) -> Result<(Option<Contents>, LeftOut), Refusal> {
    let mut block = Block::decode(bytes)?;
    let mut labels = Vec::new();
    let mut rows = Vec::new();
    block.slices.retain_mut(|slice| {
        let Some(&excess) = excess.get(&address(&slice.series).series) else { return true };
        rows.push(RefusalRow::new(slice, excess));
        labels.push(std::mem::take(&mut slice.series.labels));
        false
    });
    let left_out = LeftOut { labels, rows: RefusalRow::joined(rows) };
    if block.slices.is_empty() {
        return Ok((None, left_out));
    }
    Ok((Some(Contents::new(admit::encode(&block)?, &block)), left_out))
}
