use super::*;

/// Frames are from the root down, as `KIND:FUNCTION` or `KIND:FUNCTION@FILE`. Gives the class, the
/// function that waited and its call.
fn explained(frames: &str) -> String {
    let mut stacks = Stacks::default();
    let mut stack = stacks.push_frame(StackId::ROOT, &Frame::process("app"));
    for text in frames.split_whitespace().chain(["k:schedule", "k:__schedule", "k:bpf_trace_run1"])
    {
        let (function, file) = text[2..].split_once('@').unwrap_or((&text[2..], ""));
        let (kind, module) = match &text[..1] {
            _ if function == "[truncated]" => (FrameKind::Unknown, ""),
            "k" => (FrameKind::Kernel, ""),
            "c" => (FrameKind::Native, "libc.so.6"),
            "n" => (FrameKind::Native, file),
            "p" => (FrameKind::Python, ""),
            "j" => (FrameKind::Jvm, ""),
            _ => (FrameKind::Go, ""),
        };
        let function = &function.replace('~', " ");
        let file = file.replace('~', "/usr/lib/python3.11");
        stack = stacks
            .push_frame(stack, &Frame { function, module, file: &file, kind, ..Frame::default() });
    }
    let Explained { class, caller, call, .. } = Explainer::new(&stacks).explain(stack);
    let call = call.map_or("-", |call| stacks.get(call).function);
    format!("{class} {} {call}", stacks.leaf(caller).function)
}

/// The stacks that look alike, and that the end-to-end tests do not have.
#[test]
fn look_alikes_are_told_apart() {
    let cases = [
        ("n:main n:work c:pthread_cond_wait k:futex_wait", "idle work pthread_cond_wait"),
        ("n:main n:work c:pthread_mutex_lock", "lock work pthread_mutex_lock"),
        ("n:main n:query n:PQexec@libpq.so.5 c:poll k:do_sys_poll", "network PQexec poll"),
        ("n:main n:work c:poll k:do_sys_poll", "other work poll"),
        ("n:main n:work c:flock k:ext4_x k:locks_lock_inode_wait", "lock work flock"),
        ("n:main n:work k:asm_sysvec_apic_timer_interrupt k:irqentry_exit", "runqueue work -"),
        ("n:main n:work c:recv k:tcp_recvmsg k:__cond_resched", "runqueue work recv"),
        (
            "p:view@a.py n:glue c:pthread_cond_timedwait k:futex_wait",
            "lock view pthread_cond_timedwait",
        ),
        (
            "p:_worker@~/concurrent/futures/thread.py c:sem_wait k:futex_wait",
            "idle _worker sem_wait",
        ),
        (
            "p:_worker@~/concurrent/futures/thread.py p:readinto@~/socket.py c:recv k:tcp_recvmsg",
            "network readinto recv",
        ),
        (
            "p:view@a.py p:Future.result@~/concurrent/futures/_base.py p:Condition.wait@~/threading.py k:futex_wait",
            "lock view Future.result",
        ),
        (
            "p:_do_get@~/site-packages/sqlalchemy/pool/impl.py p:wait@~/threading.py k:futex_wait",
            "lock _do_get wait",
        ),
        (
            "p:handle_one_request@~/http/server.py p:readinto@~/socket.py k:tcp_recvmsg",
            "idle readinto -",
        ),
        (
            "p:handle_one_request@~/http/server.py p:view@a.py p:readinto@~/socket.py k:tcp_recvmsg",
            "network view readinto",
        ),
        (
            "p:view@a.py p:run@~/subprocess.py p:select@~/selectors.py k:do_sys_poll",
            "other view run",
        ),
        (
            "j:com.zaxxer.ConcurrentBag.borrow j:java.util.SynchronousQueue.poll n:park@libjvm.so k:futex_wait",
            "lock com.zaxxer.ConcurrentBag.borrow java.util.SynchronousQueue.poll",
        ),
        (
            "n:WatcherThread::run@libjvm.so c:pthread_cond_timedwait k:futex_wait",
            "idle WatcherThread::run pthread_cond_timedwait",
        ),
        ("g:runtime.sysmon g:runtime.usleep k:do_nanosleep", "idle runtime.usleep -"),
        (
            "g:main.save g:os.(*File).Sync g:syscall.Fsync k:vfs_fsync",
            "disk main.save os.(*File).Sync",
        ),
        (
            "g:[truncated] n:park@libjvm.so c:pthread_cond_wait k:futex_wait",
            "other park pthread_cond_wait",
        ),
        (
            "p:main@a.py p:map@~/concurrent/futures/_base.py p:get@~/multiprocessing/queues.py k:futex_wait",
            "idle main map",
        ),
        (
            "p:_handle_results@~/multiprocessing/pool.py p:_recv@~/connection.py k:pipe_read",
            "idle _recv -",
        ),
        ("p:get_conn@a.py p:Queue.get@~/queue.py k:futex_wait", "lock get_conn Queue.get"),
        ("p:save@a.py n:busy@libsqlite3.so.0 c:usleep k:do_nanosleep", "lock save usleep"),
        (
            "j:App.ask j:jdk.internal.HttpClientImpl.send k:futex_wait",
            "network App.ask jdk.internal.HttpClientImpl.send",
        ),
        (
            "n:work n:void~std::sleep_for<long>() c:nanosleep k:do_nanosleep",
            "sleep work void std::sleep_for<long>()",
        ),
        ("k:something_new", "other something_new -"),
    ];
    for (frames, expected) in cases {
        assert_eq!(explained(frames), expected, "{frames}");
    }
}
