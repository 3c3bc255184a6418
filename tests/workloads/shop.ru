# A Sinatra app that sorts a list and renders it. Run: puma shop.ru
require "json"
require "sinatra/base"

Item = Struct.new(:id, :name, :cents) do
  def price = format("%.2f", cents / 100.0)
end

class Shop < Sinatra::Base
  template(:items) do
    "<ul><% items.each do |item| %><li><%= Rack::Utils.escape_html(item.name) %> <%= item.price %></li><% end %></ul>"
  end

  def stock(count) = Array.new(count) { |id| Item.new(id, "<item> #{id}", id * 7919 % 10_000) }

  get "/items/:count" do
    items = stock(Integer(params[:count])).sort_by(&:cents)
    etag JSON.generate(items.map(&:to_h)).sum
    erb :items, locals: { items: }
  end
end

run Shop
