<?php
// Runs before each request of wiki.sh. While the file `watch` is there, Excimer adds to `profile`.
define('DOKU_CONF', getenv('WIKI') . '/');

if (file_exists(DOKU_CONF . 'watch')) {
    $excimer = new ExcimerProfiler();
    // A timer of CPU time fires only at the kernel's ticks, which are few in a request.
    $excimer->setEventType(EXCIMER_REAL);
    $excimer->setPeriod(0.001);
    $excimer->start();
    register_shutdown_function(function () use ($excimer) {
        $excimer->stop();
        file_put_contents(DOKU_CONF . 'profile', $excimer->getLog()->formatCollapsed(), FILE_APPEND | LOCK_EX);
    });
}
