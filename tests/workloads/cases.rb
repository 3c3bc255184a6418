# Runs each kind of frame for a moment. With an argument, it waits instead.
def for_a_moment
  stop = Time.now + 0.25
  yield while Time.now < stop
end

def batch(x = 1, left = 10_000)
  x = (x * 31 + 7) & 0xFFFFF while (left -= 1) > 0
end

def spin = for_a_moment { batch }

module Shop
  module Priced
    def price = spin
  end

  class Cart
    include Priced

    def self.résumé = spin

    def sorted
      "a" =~ /a/
      [1].sort_by { spin }
    end
  end
end

def in_c
  text = "x" * (1 << 20)
  for_a_moment { text.tr("a-y", "b-z") }
end

def reads = File.open("/dev/urandom") { |file| for_a_moment { file.read(1 << 16) } }
def collects = for_a_moment { GC.start }
def evaluates = eval("spin")
def in_thread = spin
def in_fiber = spin
def in_child = 3.times { spin }
def deep(levels) = levels > 0 ? deep(levels - 1) : spin
def nap = sleep(600)
def takes_work(queue) = queue.pop

if ARGV[0]
  Thread.new { takes_work(Queue.new) }
  nap
end
4.times { spin }
Shop::Cart.new.price
Shop::Cart.résumé
Shop::Cart.new.sorted
in_c
reads
collects
evaluates
Thread.new { in_thread }.join
Fiber.new { in_fiber }.resume
Process.wait(fork { in_child })
deep(600)
