//! The class of a wait, from its mechanism and the signs in its stack.

use pilotlight_profile::waits::Wait;

use super::mechanism::Mechanism;
use super::signs::Signs;

pub(super) fn of(mechanism: Mechanism, signs: Signs) -> Wait {
    let has = |sign: Signs| signs.has(sign);
    // A thread of the JVM's own, or Go's scheduler with no goroutine to run.
    let is_runtimes = has(Signs::RUNTIME) && !has(Signs::MANAGED) && !has(Signs::CUT);
    // Only a language's own frames tell its locks from its pools.
    let lacks_frames =
        !has(Signs::MANAGED) && (has(Signs::UNREAD) || has(Signs::RUNTIME) && has(Signs::CUT));
    // Python's own locks are semaphores. Only the GIL has a condition variable.
    let is_gil = has(Signs::PYTHON) && has(Signs::TIMED_CONDITION);
    match mechanism {
        Mechanism::Stopped => Wait::Other,
        Mechanism::Preempted => Wait::Runqueue,
        Mechanism::FileLock | Mechanism::KernelLock => Wait::Lock,
        Mechanism::Disk => Wait::Disk,
        Mechanism::Event => Wait::Idle,
        // Its own threads wait for signals, a debugger, or something to collect or compile.
        _ if has(Signs::CORECLR) && !has(Signs::MANAGED) && !has(Signs::CUT) => Wait::Idle,
        Mechanism::Futex if is_gil => Wait::Lock,
        _ if has(Signs::SHARED_QUEUE) => Wait::Idle,
        Mechanism::Futex if has(Signs::CHECKOUT) || has(Signs::LOCK) => Wait::Lock,
        Mechanism::Futex if has(Signs::NETWORK) => Wait::Network,
        Mechanism::Futex if has(Signs::BORROWS) && has(Signs::IDLE) => Wait::Lock,
        Mechanism::Futex if has(Signs::IDLE) || is_runtimes => Wait::Idle,
        Mechanism::Futex if has(Signs::SLEEP) => Wait::Sleep,
        Mechanism::Futex if lacks_frames => Wait::Other,
        // Native code that waits on a condition is nearly always a pool that waits for work.
        Mechanism::Futex if has(Signs::CONDITION) && !has(Signs::MANAGED) => Wait::Idle,
        Mechanism::Futex if has(Signs::CHILD) => Wait::Other,
        Mechanism::Futex => Wait::Lock,
        _ if has(Signs::CHILD) => Wait::Other,
        _ if has(Signs::IDLE) => Wait::Idle,
        Mechanism::Socket | Mechanism::Poll if has(Signs::NEXT_REQUEST) => Wait::Idle,
        Mechanism::Socket => Wait::Network,
        Mechanism::Epoll | Mechanism::Poll | Mechanism::Select if has(Signs::NETWORK) => {
            Wait::Network
        }
        Mechanism::Epoll => Wait::Idle,
        Mechanism::Poll | Mechanism::Select if has(Signs::SLEEP) => Wait::Sleep,
        // That is how a socket with a time-out waits.
        Mechanism::Poll if has(Signs::MANAGED) => Wait::Network,
        Mechanism::Timer if is_runtimes => Wait::Idle,
        Mechanism::Timer if has(Signs::LOCK) => Wait::Lock,
        Mechanism::Timer => Wait::Sleep,
        // A shell or a supervisor, whose children have waits of their own.
        Mechanism::Child if !has(Signs::MANAGED) => Wait::Idle,
        Mechanism::Poll | Mechanism::Select | Mechanism::Child | Mechanism::Unknown => Wait::Other,
    }
}
