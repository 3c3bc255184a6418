<?php
// Known answer: main -> outer -> {heavy 75%, light 25%}. Run: php split.php SECONDS

function heavy($x, $n) {
    for ($left = 3 * $n; $left > 0; $left--) $x = ($x * 31 + 7) & 0xFFFFF;
    return $x;
}

function light($x, $n) {
    for ($left = $n; $left > 0; $left--) $x = ($x * 31 + 7) & 0xFFFFF;
    return $x;
}

function outer($x) {
    // Rounds of one length could keep step with the sampler.
    $n = mt_rand(20000, 180000);
    return light(heavy($x, $n), $n);
}

function main($seconds) {
    for ($end = microtime(true) + $seconds, $x = 1; microtime(true) < $end;) $x = outer($x);
}

main($argv[1] ?? $_GET['seconds']);
